"""Tells each file's subject from its path, in the layouts that public collections use."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import UnreadableError, UserError
from ..limits import MAX_SIDECAR_BYTES
from .archives import open_file
from .names import is_archive, stem_of
from .own_names import SERIES_WORDS, name_files, shared_part
from .patterns import DERIVED

LABEL_MAP = "a label map"
NNUNET = "nnU-Net or Decathlon"
MIN_TELLING = 5  # characters of a label, for a folder with it in its name to be its subject's
MAX_CHANNELS = 16  # where no dataset.json gives their number


class Place(NamedTuple):
    rule: str
    subject: str
    session: str = ""
    home: str = ""  # the folder that its dataset is named after, if not the audited one
    dataset: str = ""  # the name, where the layout gives one
    left_out: str = ""


Places = Iterator[tuple[str, Place]]

_TASK = re.compile(r"(images|labels)(Tr|Ts|Va|Val)(?:[-_]\w*)?")
_CHANNEL = re.compile(r"(.+)_(\d{4})")
_BRATS = (
    re.compile(r"(BraTS-[A-Z-]+-\d{4,5})-(\d{1,3})(?:-[^/]*)?$", re.I),
    re.compile(r"([^/]*/brats_(?:2013|tcia)_pat\d+)_(\d+)/", re.I),  # HGG and LGG share numbers
    re.compile(r"(BraTS_?\d+_[^/]+?)()_(?:t1|t1ce|t1gd|t2|flair|seg)$", re.I),
)
_BRATS_LABEL = re.compile(r"[-_]seg$|\.OT\.\d+$", re.I)
_ARCHIVES = {
    "ADNI": re.compile(r"(?<!\d)(\d{3}_S_\d{4,5})(?!\d)(?:.*?/((?:19|20)\d\d-\d\d-\d\d))?"),
    "OASIS": re.compile(r"(OAS[12]_\d{4}|OAS[34]\d{4})(?:.*?[-_](MR\d+|d\d{4}))?"),
}
_TCIA = re.compile(r"([^/]+)/([^/]+)/\d\d-\d\d-\d{4}-[^/]*\d{5}/[\d.]+-[^/]*\d{5}$")
_FREESURFER = re.compile(r"(.*/([^/]+))/(mri|surf|label)/(.+)")
# What FreeSurfer was given, and then its volumes from the least processed on.
_FREESURFER_ORDER = (r"orig/\w+", "rawavg", "orig", "T1", "nu", "brainmask", "norm", "brain")


def place_files(root: Path, paths: Sequence[str]) -> dict[str, Place]:
    """Places files that lie below the root, and outside any BIDS dataset."""
    placed: dict[str, Place] = {}
    # What is audited may be a part of a layout, such as imagesTr, so the root's end counts too.
    start = len(str(root.parent.parent))
    for rule in (_tasks, _freesurfer, _brats, _sub_labels, _archives):
        left = {path: _bare(path[start:]) for path in paths if path not in placed}
        placed.update(rule(root, left))
    # An oddly named file in a subject's own folder is that subject's.
    folders = {p.rpartition("/")[0]: own for p, own in placed.items() if f"/{own.subject}/" in p}
    for path in paths:
        if path not in placed and (own := folders.get(path.rpartition("/")[0])):
            placed[path] = own._replace(left_out="")
    left = {path: _bare(path[len(str(root)) :].lstrip("/")) for path in paths if path not in placed}
    for path, named in zip(left, name_files(list(left.values())), strict=True):
        rule_name, subject, session, label = named
        placed[path] = Place(rule_name, subject, session, left_out=LABEL_MAP * label)
    return placed


def place_in_bids(inside: str) -> Place:
    """Places a file by its path below a BIDS root."""
    subject = entity(inside, "sub") or name_files([_bare(inside)])[0].subject
    return Place("BIDS", subject, entity(inside, "ses"))


def place_dicom(folder: Path) -> Place | None:
    """Places the DICOM files in a folder of a download. Elsewhere their headers do."""
    path = _bare(str(folder))
    if found := _TCIA.search(path):
        return Place("TCIA", found[2], dataset=found[1])
    if len(folder.parts) > 5 and _lists_collections(folder.parents[3] / "metadata.csv"):
        return Place("TCIA", folder.parts[-3], dataset=folder.parts[-4])
    return next((place for _, place in _archives(folder, {path: path})), None)


def entity(path: str, name: str) -> str:
    """Finds an entity such as `sub-01` in the path. The one nearest the file counts."""
    # A label of letters alone may go on past an underscore, as in sub-UK_01.
    labels = re.findall(rf"(?:^|[/_]|(?<=\d)-){name}-([^\W\d_]+_\d+(?![^/_])|[^/_]+)", _bare(path))
    if not labels:
        return ""
    label = re.split(r"[-. ](?:ses|run|acq|task|rec|desc)-", labels[-1])[0]
    bare = SERIES_WORDS.sub("", label)
    return f"{name}-{bare if re.search('[0-9]', bare) else label}"


def _bare(path: str) -> str:
    """Without the suffixes of the file and of the archives that it lies in."""
    *folders, name = path.split("/")
    return "/".join(
        [*(stem_of(part) if is_archive(part) else part for part in folders), stem_of(name)]
    )


def _lists_collections(path: Path) -> bool:
    with suppress(OSError, UnreadableError), open_file(path) as file:
        return {b"Collection", b"Subject ID"} <= set(file.readline(1000).split(b","))
    return False


def _tasks(root: Path, files: Mapping[str, str]) -> Places:
    homes: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for path, bare in files.items():
        parts = bare.split("/")[:-1]
        for depth, part in enumerate(parts):
            if found := _TASK.fullmatch(part):
                home = path.rsplit("/", len(parts) - depth + 1)[0]
                homes[home].append((path, found[1], found[2]))
                break
    for home, own in homes.items():
        names = {path: files[path].rpartition("/")[2] for path, *_ in own}
        labels = {names[path] for path, kind, _ in own if kind == "labels"}
        images = {names[path] for path, kind, _ in own if kind == "images"}
        if _has_channels(Path(home), images, labels):
            names |= {path: names[path][:-5] for path, kind, _ in own if kind == "images"}
        training = {names[path] for path, _, side in own if side == "Tr"}
        for path, kind, side in own:
            beside = f"{home}/{kind}Tr/{path.rpartition('/')[2]}"
            # Numbers may start again in the test set.
            again = side != "Tr" and (names[path] in training or Path(beside).exists())
            subject = f"images{side}/{names[path]}" if again else names[path]
            yield path, Place(NNUNET, subject, home=home, left_out=LABEL_MAP * (kind == "labels"))


def _has_channels(home: Path, images: set[str], labels: set[str]) -> bool:
    """Whether CASE_0001 is a channel of CASE, as in nnU-Net, or a case, as in the Decathlon."""
    split = list(map(_CHANNEL.fullmatch, images))
    cases = {found[1] for found in split if found}
    if not images or not all(split) or images & labels:
        return False
    if cases & labels:
        return True
    last, declared = max(int(found[2]) for found in split if found), _channel_count(home)
    if not declared and len(cases) == 1 and 0 < last < MAX_CHANNELS:
        raise UserError(
            f"The layout of {home} is ambiguous: {max(images)} may be a case, or a channel of"
            f" {min(cases)}. Add its dataset.json, or say which with --pattern '*/{{subject}}' or"
            " '*/{subject}_0*'."
        )
    return last < (declared or MAX_CHANNELS)


def _channel_count(home: Path) -> int:
    problems = OSError, UnreadableError, ValueError, TypeError, AttributeError
    with suppress(*problems), open_file(home / "dataset.json") as file:
        described = json.loads(file.read(MAX_SIDECAR_BYTES))
        return len(described.get("channel_names") or described.get("modality"))
    return 0


def _freesurfer(root: Path, files: Mapping[str, str]) -> Places:
    subjects: dict[str, dict[str, re.Match[str]]] = defaultdict(dict)
    for path, bare in files.items():
        if found := _FREESURFER.fullmatch(bare):
            subjects[found[1]][path] = found
    for own in subjects.values():
        volumes = {
            p: f[4] for p, f in own.items() if f[3] == "mri" and p.endswith((".mgz", ".mgh"))
        }
        ranked = ({p for p, n in volumes.items() if re.fullmatch(k, n)} for k in _FREESURFER_ORDER)
        originals = next(filter(None, ranked), None)
        for path, found in own.items() if originals else ():
            name, longitudinal, _ = found[2].partition(".long.")
            derived = longitudinal or name.startswith("fsaverage") or path not in (originals or ())
            known = next((place for _, place in _archives(root, {path: name})), Place("", name))
            subject = entity(name, "sub") or known.subject
            why = "made by FreeSurfer" if derived else ""
            yield (
                path,
                Place("FreeSurfer", subject, entity(name, "ses") or known.session, left_out=why),
            )


def _brats(root: Path, files: Mapping[str, str]) -> Places:
    for path, bare in files.items():
        if found := next(filter(None, (form.search(bare) for form in _BRATS)), None):
            label = LABEL_MAP if _BRATS_LABEL.search(bare) else ""
            yield path, Place("BraTS", found[1], found[2], left_out=label)


def _sub_labels(root: Path, files: Mapping[str, str]) -> Places:
    seen: dict[str, str] = {}
    for path in files:
        inside = _bare(path[len(str(root)) :].lstrip("/"))
        if not (subject := entity(inside, "sub")):
            continue
        above = inside[: inside.index("sub-")].rpartition("/")[0]
        if len(label := subject.removeprefix("sub-")) >= MIN_TELLING and label in above:
            above = above[: above.index(label)].rpartition("/")[0]  # the subject's own folder
        if DERIVED.isdisjoint(above.split("/")) and not is_archive(path):
            other = seen.setdefault(subject, above)
            if shared_part(other) != shared_part(above):
                depth = "*/" * above.count("/")
                raise UserError(
                    f"The layout of {root} is ambiguous: {subject} is both in {other or '.'} and"
                    f" in {above or '.'}, and may be one person or two. Say which with --pattern"
                    f" '{depth}*/{{subject}}' or '{depth}{{dataset}}/{{subject}}', or audit each"
                    " folder as a dataset of its own."
                )
        yield path, Place("sub- labels", subject, entity(inside, "ses"))


def _archives(root: Path, files: Mapping[str, str]) -> Places:
    for path, bare in files.items():
        for rule, form in _ARCHIVES.items():
            if found := form.search(bare):
                yield path, Place(rule, found[1], found[2] or "")
                break
