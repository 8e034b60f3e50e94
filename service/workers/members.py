"""Sorts unpacked files into volume files and DICOM series."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dejascan.adapters.errors import SkippedError, UnreadableError, UserError
from dejascan.adapters.formats.names import UNREAD, is_volume, may_hold_images, without_companions
from dejascan.adapters.formats.unpack import Member
from dejascan.models.types import Filing, Format


@dataclass(frozen=True)
class Unpacked:
    label: str
    format: Format
    files: list[str]  # their names in the folder
    filing: Filing | None = None


def sort_members(folder: Path, members: Sequence[Member]) -> tuple[list[Unpacked], list[Member]]:
    """Also returns the files that are neither. A damaged or unknown image is an error."""
    by_name = {member.stored: member for member in members}
    found, ignored = [], []
    series: dict[tuple[str, str], list[tuple[Member, Filing]]] = defaultdict(list)
    for member in map(by_name.__getitem__, without_companions(list(by_name))):
        if is_volume(member.stored):
            found.append(Unpacked(member.name, Format.FILE, [member.stored]))
            continue
        from dejascan.adapters.dicom.header import read_header  # slow to import

        try:
            header = read_header(folder / member.stored)
            series[header.study_uid, header.series_uid].append((member, header.filing()))
        except SkippedError as error:
            if may_hold_images(member.name):
                raise UserError(f"{member.name}: {UNREAD}.") from error
            ignored.append(member)
        except UnreadableError as error:
            raise UserError(f"{member.name}: {error}.") from error
    for own in series.values():
        label = posixpath.commonpath([member.name for member, _ in own])
        found.append(Unpacked(label, Format.DICOM, [member.stored for member, _ in own], own[0][1]))
    return found, ignored
