"""Files other than DICOM: NIfTI, folder trees and CSV tables."""
