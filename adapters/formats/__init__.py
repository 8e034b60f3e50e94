"""Files other than DICOM: volumes, archives, folder trees and tables."""
