"""Audits of archives, beside audits of their unpacked files."""

import resource
import shutil
import subprocess
import tarfile
import time
import zipfile
from functools import partial
from pathlib import Path

from isal import igzip

from demo.series import dicom_series, save_series

from .common import DEJASCAN, print_table, run, save, scanner_sized_head, seconds

HEADS = 24
MEMORY_CAP = 2 << 30  # of address space, most of which the libraries take


def main(scratch: Path) -> None:
    for kind in ("NIfTI", "DICOM"):
        (scratch / kind).mkdir()
    for person in range(HEADS):
        head = scanner_sized_head(person)
        save(head, scratch / "NIfTI" / f"{person}.nii.gz")
        save_series(dicom_series(head, f"P{person}"), scratch / "DICOM" / str(person))
    rows = []
    for kind in ("NIfTI", "DICOM"):
        unpacked = _audit(scratch / kind)
        for form in ("zip", "tar", "gztar"):
            archive = Path(shutil.make_archive(str(scratch / "packed"), form, scratch / kind))
            inflating, packed = seconds(partial(_inflate, archive)), _audit(archive)
            rows.append(
                [
                    f"{kind} in {archive.name}",
                    unpacked,
                    inflating,
                    packed,
                    (packed - inflating) / unpacked,
                ]
            )
    print_table(
        ("Seconds", "Unpacked", "Inflating", "From the archive", "Ratio, less inflating"), rows
    )
    print_table(
        ("Refusing 20 GiB of zeros", "Seconds"),
        [[bomb.name, _refusal(bomb)] for bomb in _bombs(scratch)],
    )


def _audit(source: Path) -> float:
    shutil.rmtree(workspace := source.with_name("workspace"), ignore_errors=True)
    return seconds(lambda: run(*DEJASCAN, "audit", source, "-w", workspace))


def _inflate(archive: Path) -> None:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            zipped.testzip()
    else:
        with tarfile.open(archive) as tar:
            tar.getmembers()


def _bombs(scratch: Path) -> list[Path]:
    (member := tarfile.TarInfo("zeros.nii")).size = 256 << 20
    one = igzip.compress(member.tobuf() + bytes(member.size))
    (scratch / "zeros.tar.gz").write_bytes(one * 80)
    with zipfile.ZipFile(
        scratch / "zeros.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as zipped:
        for number in range(80):
            zipped.writestr(f"{number}.nii", bytes(member.size))
    return [scratch / "zeros.zip", scratch / "zeros.tar.gz"]


def _refusal(bomb: Path) -> float:
    """The time of the whole command, under a cap on memory."""
    start, cap = (
        time.perf_counter(),
        partial(resource.setrlimit, resource.RLIMIT_AS, (MEMORY_CAP,) * 2),
    )
    words = [*DEJASCAN, "audit", str(bomb), "-w", str(bomb.with_name("refusing"))]
    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=cap)
    if "too large" not in done.stderr:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start
