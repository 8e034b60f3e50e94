"""Reading DICOM images, and writing Structured Reports."""
