"""`dejascan compare`: what two scans or visits show, with no workspace."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.nifti import Sidecar, write_nifti
from dejascan.adapters.formats.numpy_arrays import stored
from dejascan.adapters.formats.unpack import unpack
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.decision import Judgement, judge, match_of
from dejascan.models.evidence import Digest, Evidence
from dejascan.models.methods import METHODS
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import SEARCHES, Format, Kind, Status

from .cases.sentences import ANATOMY, describe_match
from .review.images import Picture, Shown, faceless_png
from .workers import verify
from .workers.measure import load_methods, measure_stored
from .workers.members import sort_members
from .workers.read import ReadScan, read_dicom_source, read_file_source
from .workers.scan_files import ScanFiles

MAX_SCANS = 20  # on each side
DIFFERENT, UNKNOWN = "different_people", "cannot_tell"
_ORDER = [*Kind, DIFFERENT, UNKNOWN]
_DOUBTS = {
    Judgement.TOO_LITTLE_IN_COMMON: "They show too little of the same anatomy.",
    Judgement.POOR_QUALITY: "They do not match, but one of them is too poor to be sure.",
    Judgement.INCONCLUSIVE: "They are neither alike nor unlike enough.",
}
_UNLIKE = "They do not match, and only two head MRIs or two CTs can be told apart."


@dataclass(frozen=True)
class Outcome:
    verdict: str
    score: float
    reason: str
    shown: Shown | None = field(default=None, repr=False)
    picture: Picture | None = field(default=None, repr=False)


@dataclass(frozen=True)
class _Scan:
    read: ReadScan
    files: ScanFiles | None  # unless it is too thin for a fingerprint


def compare(a: Path, b: Path, *, pictured: bool = False) -> Outcome:
    """Of several scans on a side, the most telling pair speaks for all."""
    import torch

    load_methods()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # two scans at once are quicker than two threads on each
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        threads = stack.enter_context(ThreadPoolExecutor(2))
        store = FingerprintStore(Path(scratch, "fingerprints"))
        folders = Path(scratch, "a"), Path(scratch, "b")
        sides = list(threads.map(lambda *side: list(_scans(store, *side)), (a, b), folders))
        keys = {scan.files.key for side in sides for scan in side if scan.files}
        list(threads.map(lambda key: measure_stored(store, "cpu", METHODS, [key]), keys))
        outcomes = itertools.starmap(_outcome, itertools.product(*sides))
        best = min(outcomes, key=lambda found: (_ORDER.index(found.verdict), -found.score))
        picture = Picture(faceless_png(best.shown, height=360)) if pictured and best.shown else None
    return replace(best, shown=None, picture=picture)


def as_path(scan: Any, spacing: Sequence[float] | None, stem: Path) -> Path:
    """A path stays as it is. An image or an array is saved as NIfTI."""
    if isinstance(scan, str | os.PathLike):
        if not os.path.lexists(scan):
            raise UserError(f"{scan} does not exist.")
        return Path(scan)
    if spacing is not None and not (np.shape(spacing) == (3,) and min(spacing) > 0):
        raise UserError("The spacing is three sizes in mm, each above 0.")
    array = np.asarray(getattr(scan, "dataobj", scan))
    if array.ndim < 3 or array.dtype.kind not in "iufb":
        raise UserError(
            "A scan is a path, a nibabel image, or an array of numbers with three axes."
        )
    affine = (
        scan.affine
        if hasattr(scan, "dataobj")
        else np.diag([*((1, 1, 1) if spacing is None else spacing), 1])
    )
    write_nifti(
        path := stem.with_suffix(".nii.gz"),
        stored(array).voxels.astype(np.float32),
        affine,
        Sidecar(),
    )
    return path


def _scans(store: FingerprintStore, source: Path, folder: Path) -> Iterator[_Scan]:
    members = unpack(source, source.name or str(source), folder, folder.parent)
    found: list[ReadScan] = []
    left_out = "no DICOM or volume files"
    for own in sort_members(folder, members)[0]:
        files = [folder / name for name in own.files]
        if own.format is Format.FILE:
            scans = [replace(scan, nifti=files[0]) for scan in read_file_source(files[0], store)]
        else:
            scans = read_dicom_source(files, store, folder / "nifti", include_derived=False)
        for scan in scans:
            if scan.status is Status.FAILED:
                raise UserError(f"{own.label}: {scan.reason}.")
            left_out = scan.reason
        found += [scan for scan in scans if scan.ranks]
        if len(found) > MAX_SCANS:
            raise UserError(f"{source} holds more than {MAX_SCANS} scans. Use `dejascan audit`.")
    if not found:
        raise UserError(f"{source} holds nothing that can be compared: {left_out}.")
    for scan in found:
        key, modality = scan.fingerprint_key, scan.attributes.modality
        yield _Scan(
            scan, ScanFiles(store, key, scan.nifti, scan.sha256 or "", modality) if key else None
        )


def _outcome(a: _Scan, b: _Scan) -> Outcome:
    evidence = _evidence(a, b)
    shown = Shown(a.files, b.files, evidence.transform) if a.files and b.files else None
    if match := match_of(evidence, SHIPPED):
        return Outcome(match.kind, match.score, describe_match(match, evidence), shown)
    if not (identity := evidence.identity):
        return Outcome(UNKNOWN, 0, _UNLIKE, shown)
    score, judgement = round(max(identity.score, 0), 3), judge(identity, SHIPPED)
    if judgement is not Judgement.DIFFERENT_PEOPLE:
        return Outcome(UNKNOWN, score, _DOUBTS[judgement], shown)
    if a.read.irregular or b.read.irregular or not evidence.anatomy:
        return Outcome(UNKNOWN, score, _DOUBTS[Judgement.POOR_QUALITY], shown)
    why = f"Both scans were measured well, and their {ANATOMY[identity.method]} differ."
    return Outcome(DIFFERENT, score, why, shown)


def _evidence(a: _Scan, b: _Scan) -> Evidence:
    if a.read.ranks == b.read.ranks:
        return Evidence(digest=Digest.VALUES if a.read.sha256 == b.read.sha256 else Digest.RANKS)
    if not (a.files and b.files):
        return Evidence()
    evidence = verify.compare(a.files, b.files, SEARCHES)
    prints = [scan.store.fingerprint(scan.key) for scan in (a.files, b.files)]
    for method in METHODS:
        if all(method.name in own.signatures for own in prints) and not match_of(evidence, SHIPPED):
            measured = verify.tell_apart(a.files, b.files, method)
            evidence = replace(measured, anatomy=all(own.anatomy for own in prints))
    return evidence
