"""Volumes as DICOM."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from dejascan.adapters.dicom.header import dataset_of
from dejascan.models.volume import Volume


def dicom_series(volume: Volume, patient_id: str, **attributes: object) -> list[Dataset]:
    """Axial MR slices in a new study, unless `attributes` say otherwise."""
    pixels = volume.voxels[::-1, ::-1].T.astype("<i2")  # RAS+ to slices, rows, columns in LPS
    shared = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.MRImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "Modality": "MR",
        "PatientID": patient_id,
        "PatientName": f"Synthetic^{patient_id}"[:64],
        "StudyInstanceUID": uid.generate_uid(None),
        "SeriesInstanceUID": uid.generate_uid(None),
        "StudyDate": "20260105",
        "StudyTime": "120000",
        "SeriesNumber": 1,
        "SeriesDescription": "synthetic T1",
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": np.round(volume.spacing[1::-1], 5).tolist(),
        "SliceThickness": round(float(volume.spacing[2]), 5),
        "Rows": pixels.shape[1],
        "Columns": pixels.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
    }
    instances = []
    for number, plane in enumerate(pixels):
        instance = Dataset()
        instance.SOPInstanceUID = uid.generate_uid(None)
        instance.InstanceNumber = number + 1
        instance.ImagePositionPatient = [0, 0, round(number * float(volume.spacing[2]), 5)]
        instance.update(dataset_of(**shared | attributes))
        instance.add_new("PixelData", "OW", plane.tobytes())
        instance.file_meta = FileMetaDataset()
        instance.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        instances.append(instance)
    return instances


def enhanced_instance(slices: int, patient_id: str) -> Dataset:
    """One object of half a megabyte a slice, which shows noise."""
    plane = Volume(np.zeros((512, 512, 1)), np.ones(3))
    (instance,) = dicom_series(plane, patient_id, SOPClassUID=uid.EnhancedMRImageStorage)
    instance.NumberOfFrames = slices
    instance.PerFrameFunctionalGroupsSequence = [
        dataset_of(PlanePositionSequence=[dataset_of(ImagePositionPatient=[0, 0, number])])
        for number in range(slices)
    ]
    instance.PixelData = (
        np.random.default_rng(0).integers(0, 999, (slices, 512, 512), "<i2").tobytes()
    )
    return instance


def encoded(instance: Dataset) -> bytes:
    file = io.BytesIO()
    instance.save_as(file, enforce_file_format=True)
    return file.getvalue()


def save_series(instances: Iterable[Dataset], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number, instance in enumerate(instances, len(list(folder.iterdir()))):
        (folder / f"{number:05}.dcm").write_bytes(encoded(instance))
    return folder
