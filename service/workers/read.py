"""A worker's first job: from a source's files to scans with digests, a preview and a NIfTI file."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from dejascan.adapters.dicom.frames import CINE, read_frames, read_texts
from dejascan.adapters.dicom.header import STUDY_TAGS
from dejascan.adapters.dicom.volumes import Stack, build_stacks
from dejascan.adapters.errors import SkippedError, UnreadableError
from dejascan.adapters.formats.geometry import Stored
from dejascan.adapters.formats.layouts import LABEL_MAP
from dejascan.adapters.formats.nifti import Sidecar, Slice, write_nifti
from dejascan.adapters.formats.own_names import says_label
from dejascan.adapters.formats.volume_files import as_volume, read_volume_file
from dejascan.adapters.limits import check_shape
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.features.channels import channels
from dejascan.models.features.copy_code import copy_code
from dejascan.models.features.digests import digest
from dejascan.models.features.label_maps import is_label_map
from dejascan.models.fingerprint import Fingerprint, Preview
from dejascan.models.types import ScanAttributes, Status
from dejascan.models.volume import Volume

from .device import on_device

MIN_SIDE = 3  # a thinner scan gets the exact check only
_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "Modality")
_ATTRIBUTES = {
    "modality": "Modality",
    "description": "SeriesDescription",
    "date": "StudyDate",
    "sex": "PatientSex",
    "age": "PatientAge",
    "sop_class": "SOPClassUID",
}


@dataclass(frozen=True)
class ReadScan:
    part: str = ""
    status: Status = Status.PENDING
    reason: str = ""
    sha256: str | None = None
    ranks: str | None = None
    fingerprint_key: str | None = None
    code: bytes = b""
    uids: Sidecar = field(default_factory=Sidecar)
    instances: dict[int, int | None] = field(default_factory=dict)
    attributes: ScanAttributes = field(default_factory=ScanAttributes)
    study_tags: dict[str, str] = field(default_factory=dict)
    nifti: Path | None = None
    derived: bool = False
    irregular: bool = False
    preview: Preview | None = None  # until the worker has measured it
    fingerprint: Fingerprint | None = None


def not_read(error: Exception, part: str = "") -> ReadScan:
    status = Status.SKIPPED if isinstance(error, SkippedError) else Status.FAILED
    return ReadScan(part, status, str(error))


def read_file_source(path: Path, store: FingerprintStore, device: str = "cpu") -> list[ReadScan]:
    try:
        volumes, uids, note = read_volume_file(path)
    except (SkippedError, UnreadableError) as error:
        return [not_read(error)]
    instances: dict[int, int | None] = {
        _uid_digest(s): None for s in uids.Slices if s.SOPInstanceUID
    }
    scans = []
    for name, volume in volumes.items():
        if (says_label(str(path)) or says_label(name)) and is_label_map(volume):
            scans.append(ReadScan(name, Status.SKIPPED, LABEL_MAP))
            continue
        scan = _fingerprinted(volume, store, device)
        shown = replace(scan.attributes, modality=uids.Modality, sop_class=uids.SOPClassUID)
        scan = replace(scan, part=name, reason=scan.reason or note, uids=uids, attributes=shown)
        scans += [replace(scan, instances=instances), *_channels(scan, volume, store, device)]
    return scans


def _channels(
    whole: ReadScan, volume: Volume, store: FingerprintStore, device: str
) -> Iterator[ReadScan]:
    """The further scans in a 4D one. The UIDs of its instances are evidence on the whole alone."""
    for name, channel in channels(volume):
        own = _fingerprinted(channel, store, device)
        if own.ranks:
            yield replace(
                whole,
                part=f"{whole.part} {name}".strip(),
                status=own.status,
                sha256=own.sha256,
                ranks=own.ranks,
                fingerprint_key=own.fingerprint_key,
                code=own.code,
                preview=own.preview,
                instances={},
                attributes=replace(whole.attributes, shape=own.attributes.shape),
            )


def read_dicom_source(
    files: Sequence[Path],
    store: FingerprintStore,
    nifti_folder: Path,
    device: str = "cpu",
    *,
    include_derived: bool,
) -> list[ReadScan]:
    scans: list[ReadScan] = []
    texts, stacks = _assembled(files, scans, include_derived=include_derived)
    for stack, voxels in stacks:
        try:
            scans += _converted(stack, voxels, texts, store, nifti_folder, device)
        except (SkippedError, UnreadableError) as error:
            scans.append(_left_out(error, stack.name))
    return list({scan.part: scan for scan in scans}.values())


def _left_out(error: Exception, part: str) -> ReadScan:
    return not_read(error, f"skipped: {error}" if isinstance(error, SkippedError) else part)


def _assembled(
    files: Sequence[Path], left_out: list[ReadScan], *, include_derived: bool
) -> tuple[dict[str, str], list[tuple[Stack, np.ndarray]]]:
    """Each stack with its voxels. The files' own pixels are let go, before more is made of them."""
    instances, voxels = [], 0
    for path in files:
        try:
            frames = read_frames(path)
        except (SkippedError, UnreadableError) as error:
            shown = ScanAttributes(file=str(path) if isinstance(error, UnreadableError) else "")
            left_out.append(replace(_left_out(error, f"file {path.name}"), attributes=shown))
        else:
            instances.append(frames)
            last = path
            voxels += sum(frame.pixels.size for frame in frames)
            check_shape((1000, 1000, voxels // 1_000_000))
    if not instances:
        return {}, []
    texts, stacks = read_texts(last, (*STUDY_TAGS, *_UIDS, *_ATTRIBUTES.values())), []
    for stack in build_stacks(instances, texts["Modality"]):
        try:
            if stack.frames[0].localizer and not include_derived:
                raise SkippedError("a localizer")
            if len(stack.volumes[0]) == 1 < len(stack.volumes):
                raise SkippedError(CINE)
            stacks.append((stack.without_pixels(), stack.voxels()))
        except (SkippedError, UnreadableError) as error:
            left_out.append(_left_out(error, stack.name))
    return texts, stacks


def sidecar_of(stack: Stack, texts: Mapping[str, str]) -> Sidecar:
    study, series, sop_class, modality = (texts.get(name, "") for name in _UIDS)
    slices = [Slice(frame.sop_uid, frame.number) for frame in stack.frames]
    shown = stack.volumes[0][0].photometric
    return Sidecar(study, series, sop_class, modality, slices, stack.places, shown, stack.padding)


def _converted(
    stack: Stack,
    voxels: np.ndarray,
    texts: dict[str, str],
    store: FingerprintStore,
    folder: Path,
    device: str,
) -> list[ReadScan]:
    frames, uids = stack.frames, sidecar_of(stack, texts)
    volume = as_volume(Stored(voxels, stack.affine), uids)
    scan = _fingerprinted(volume, store, device)
    name = hashlib.sha256(f"{stack.name}{scan.sha256}".encode()).hexdigest()[:16]
    write_nifti(path := folder / f"{name}.nii.gz", voxels, stack.affine, uids)
    shown: dict = {attribute: texts[name] for attribute, name in _ATTRIBUTES.items()}
    contents = defaultdict(set)
    for piece, frame in zip(uids.Slices, frames, strict=True):
        contents[_uid_digest(piece)].add(frame.content)
    whole = replace(
        scan,
        part=stack.name,
        reason=scan.reason or "; ".join(stack.flaws),
        uids=uids,
        instances={uid: min(pixels) for uid, pixels in contents.items()},
        attributes=replace(scan.attributes, **shown),
        study_tags={name: texts[name] for name in STUDY_TAGS},
        nifti=path,
        derived=frames[0].reformat or frames[0].localizer,
        irregular=bool(stack.flaws),
    )
    return [whole, *_channels(whole, volume, store, device)]


def _fingerprinted(volume: Volume, store: FingerprintStore, device: str) -> ReadScan:
    from dejascan.models.imaging.preview import make_preview  # torch is for workers only

    digests = digest(volume)
    spacing = [round(float(mm), 3) for mm in volume.spacing]
    scan = ReadScan(
        sha256=digests.values, attributes=ScanAttributes(volume.voxels.shape, tuple(spacing))
    )
    if digests.blank:
        return replace(scan, status=Status.SKIPPED, reason="blank: every voxel has the same value")
    if min(volume.voxels.shape[:3]) < MIN_SIDE:
        return replace(scan, ranks=digests.ranks, reason="too thin for more than the exact check")
    evened = "" if volume.evened is None else volume.evened.shape
    shown = (
        ""
        if np.may_share_memory(volume.first, volume.voxels) or not any(volume.display)
        else volume.display
    )
    key = hashlib.sha256(f"{digests.values} {spacing}{evened}{shown}".encode()).hexdigest()[:32]
    try:
        preview = store.preview(key)
    except UnreadableError:
        store.save_preview(key, preview := on_device(device, partial(make_preview, volume)))
    code = copy_code(volume)
    return replace(scan, ranks=digests.ranks, fingerprint_key=key, code=code, preview=preview)


def _uid_digest(piece: Slice) -> int:
    name = f"{piece.SOPInstanceUID} {piece.Frame}".encode(errors="replace")
    return int.from_bytes(hashlib.sha256(name).digest()[:8], signed=True)
