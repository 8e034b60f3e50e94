"""The outside world: files, DICOM networking, the database and the search index."""
