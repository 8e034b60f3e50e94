"""DICOM associations and DICOMweb, as server and as client."""
