"""Logging that holds no names, birth dates or patient IDs."""

import logging

# These quote DICOM values, queries or URLs, or report what the service reports better itself.
_SILENCED = ("pydicom", "pynetdicom", "highdicom", "dicomweb_client", "urllib3", "apscheduler")


def start_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("dejascan").setLevel(logging.INFO)
    for name in _SILENCED:
        logging.getLogger(name).disabled = True
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())
