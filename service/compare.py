"""`dejascan compare`: what two scans or visits show, with no workspace."""

import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from dejascan.adapters.errors import UserError
from dejascan.adapters.files import durable
from dejascan.adapters.formats.archives import unpack
from dejascan.adapters.storage.fingerprints import FingerprintStore
from dejascan.models.decision import Judgement, judge, match_of
from dejascan.models.evidence import Digest, Evidence
from dejascan.models.methods import METHODS
from dejascan.models.thresholds import SHIPPED
from dejascan.models.types import SEARCHES, Format, Kind, Status

from .cases.sentences import ANATOMY, describe_match
from .review.images import Shown, faceless_png
from .workers import verify
from .workers.measure import load_methods, measure_previews
from .workers.members import sort_members
from .workers.read import ReadScan, read_dicom_source, read_nifti_source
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
    shown: Shown | None = None


@dataclass(frozen=True)
class _Scan:
    read: ReadScan
    files: ScanFiles | None  # unless it is too thin for a fingerprint


def compare(a: Path, b: Path, picture: Path | None = None) -> Outcome:
    """Of several scans on a side, the most telling pair speaks for all."""
    import torch

    load_methods()
    torch.set_num_threads(1)  # two scans at once are quicker than two threads on each
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as threads:
        store = FingerprintStore(Path(scratch, "fingerprints"))
        folders = Path(scratch, "a"), Path(scratch, "b")
        sides = list(threads.map(lambda *side: list(_scans(store, *side)), (a, b), folders))
        keys = {scan.files.key for side in sides for scan in side if scan.files}
        list(threads.map(lambda key: measure_previews(store, "cpu", METHODS, [key]), keys))
        outcomes = itertools.starmap(_outcome, itertools.product(*sides))
        best = min(outcomes, key=lambda found: (_ORDER.index(found.verdict), -found.score))
        if picture:
            if not best.shown:
                raise UserError("These scans are too thin to picture.")
            with durable(picture.absolute()) as file:
                file.write(faceless_png(best.shown, height=360))
    return replace(best, shown=None)


def _scans(store: FingerprintStore, source: Path, folder: Path) -> Iterator[_Scan]:
    members = unpack(source, source.name or str(source), folder, folder.parent)
    found: list[ReadScan] = []
    left_out = "no DICOM or NIfTI files"
    for own in sort_members(folder, members)[0]:
        files = [folder / name for name in own.files]
        if own.format is Format.NIFTI:
            scans = [replace(scan, nifti=files[0]) for scan in read_nifti_source(files[0], store)]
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
