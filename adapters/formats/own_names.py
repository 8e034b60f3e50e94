"""Whose a file is, in a layout that no collection has fixed: by what its path has of its own.

Words for a contrast, an image, a label map or a visit name nobody. Files whose paths agree in all
else are one subject's.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import UserError

_CONTRASTS = r"(?:t1|t2|pd)w?|t1w?(?:pre|post)|t1c|t1ce|t1gd|t1n|t2f|flair|mprage|dwi|adc|swi"
_IMAGES = r"images?|imgs?|imaging|volumes?|vol|scans?|data"
_MODALITIES = r"ct|ctres|cbct|pet|pt|suv|mri?|anat|orig|brain|pre|post"
_LABELS = r"segs?|segm|segmentations?|labels?|labelmaps?|lbl|masks?|gt|rois?|annotations?"
_LABELS += r"|instances|ground[-_ ]?truth|[adf]seg|consensus|labelsT[rs]"
_GAP = r"[-_. ]"


def _ending(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?:^|{_GAP}+)(?:{words}))+$", re.I)


_CONTRAST = _ending(_CONTRASTS)
_FOLDER_WORDS = _ending(f"{_CONTRASTS}|{_LABELS}")
SERIES_WORDS = _ending(f"{_CONTRASTS}|{_IMAGES}|{_MODALITIES}|{_LABELS}")
_LEADING_CONTRAST = re.compile(rf"^(?:{_CONTRASTS}){_GAP}+", re.I)
_ROLE = re.compile(rf"(?<![a-z])(?:{_IMAGES}|{_LABELS})(?![a-z]){_GAP}*", re.I)
_LABEL = re.compile(rf"(?<![a-z])(?:{_LABELS})(?![a-z])", re.I)
_LABEL_FOLDER = re.compile(_LABELS, re.I)
_IMAGE_FOLDER = re.compile(_IMAGES, re.I)
_VISIT = re.compile(
    rf"(?:ses|session|visit|tp|time_?point|week|month|year|day){_GAP}?\d+"
    rf"|baseline|screening|follow{_GAP}?up{_GAP}?\d*|(?:pre|post){_GAP}?op",
    re.I,
)
_DATE = re.compile(r"(?:19|20)\d\d-?[01]\d-?[0-3]\d")
_SERIES = re.compile(
    rf"(?:{_CONTRASTS}|{_MODALITIES}|scan|run|series|echo|phase|frame|acq){_GAP}?\d{{1,2}}"
    rf"|\d*{_GAP}*(?:{_CONTRASTS}){_GAP}.*",
    re.I,
)
_PERSON = re.compile(rf"(?:p|s|id|pat|patient|case|subj|subject|participant){_GAP}?\d+", re.I)
_MANY = re.compile(
    r"(?<![a-z])(?:site|cent(?:er|re)|hospital|fold|batch|part|pt|set|dataset|task|cohort|group|"
    r"class|train|training|test|testing|val|validation|release|version|v|disc)(?![a-z])",
    re.I,
)
_DIGIT = re.compile(r"\d")

BY_FOLDER, BY_FILE = "a folder for each case", "file names"
WITH_LABELS = "numbered images and labels"


class Named(NamedTuple):
    rule: str
    subject: str
    session: str
    label: bool = False  # it lies in a folder of label maps, beside its image


def says_label(path: str) -> bool:
    """Whether the file's name or folder calls it a label map."""
    return bool(_LABEL.search("/".join(path.split("/")[-2:])))


def shared_part(folder: str) -> str:
    """What is left of a folder's path without words for contrasts, roles and visits."""
    parts = (SERIES_WORDS.sub("", part) for part in folder.split("/"))
    return "/".join(part for part in parts if part and not _VISIT.fullmatch(part))


def name_files(stems: Sequence[str]) -> list[Named]:
    """Names the subject of each path, which comes without its suffix."""
    labelled = [_is_label(stem) for stem in stems]
    places = [_place(stem) for stem in stems]
    keys = list(_keys(stems, places, labelled))
    plain: dict[str, set[str]] = defaultdict(set)
    for stem, (key, by_folder), place, label in zip(stems, keys, places, labelled, strict=True):
        if not label:
            plain[key].add(key if by_folder or place.session else _without_contrast(stem))
    # A name is as near to the path as it can be.
    subjects = {key: min(names) if len(names) == 1 else key for key, names in plain.items()}
    owners = _Owners(subjects) if any(labelled) else None
    owned = [
        owners.of(key) if owners and label else None
        for (key, _), label in zip(keys, labelled, strict=True)
    ]
    in_folders = {key for (key, by_folder) in keys if by_folder}
    with_labels, named = set(owned), []
    for stem, (key, _), place, owner in zip(stems, keys, places, owned, strict=True):
        key = owner or key
        rule = BY_FOLDER if key in in_folders else WITH_LABELS if key in with_labels else BY_FILE
        sure = owner and _LABEL_FOLDER.fullmatch(f"/{stem}".split("/")[-2])
        subject = subjects.get(key) or _without_contrast(stem)
        named.append(Named(rule, subject, place.session, bool(sure)))
    return named


class _Place(NamedTuple):
    folder: str
    name: str
    session: str


def _is_label(stem: str) -> bool:
    folder, name = f"/{stem}".split("/")[-2:]
    return bool(_LABEL.search(name) or _LABEL_FOLDER.fullmatch(folder))


def _place(stem: str) -> _Place:
    *folders, name = stem.split("/")
    name = _LEADING_CONTRAST.sub("", SERIES_WORDS.sub("", name))
    parts = [_FOLDER_WORDS.sub("", part) for part in folders if not _IMAGE_FOLDER.fullmatch(part)]
    parts = list(filter(None, parts))
    visits = [part for part in (*parts, name) if _VISIT.fullmatch(part)]
    if not name and len(parts) > 1 and _DATE.fullmatch(parts[-1]) and _DIGIT.search(parts[-2]):
        visits.append(parts[-1])
    folder = "/".join(part for part in parts if part not in visits)
    if not folder and (not name or name in visits):
        return _Place("", _without_contrast(stem), "")
    return _Place(folder, "" if name in visits else name, "/".join(visits))


def _keys(
    stems: Sequence[str], places: Sequence[_Place], labelled: Sequence[bool]
) -> Iterator[tuple[str, bool]]:
    """What each file shares with its subject's others, and whether that is its folder."""
    images = {
        place: stem for place, stem, label in zip(places, stems, labelled, strict=True) if not label
    }
    homes = Counter(name.lower() for _, name in {place[:2] for place in images})
    cases = {place.folder for place in images if not place.name}
    joined = {
        place for place in images if _is_series(place, images[place], homes[place.name.lower()])
    }
    cases |= {place.folder for place in joined}
    for place in places:
        plain = not _DIGIT.search(place.name) or _SERIES.fullmatch(place.name)
        nameless = plain and _is_one_person(place.folder)
        if not place.name or place in joined or (nameless and place.folder in cases):
            yield place.folder, True
        else:
            yield f"{place.folder}/{place.name}".lstrip("/"), False


def _is_one_person(folder: str) -> bool:
    last = folder.rpartition("/")[2]
    return bool(_DIGIT.search(last)) and not (_MANY.search(last) or _DATE.fullmatch(last))


def _is_series(place: _Place, stem: str, homes: int) -> bool:
    """Whether the file is one of several of its folder's person. `homes` folders have that name."""
    last, name = place.folder.rpartition("/")[2], place.name
    if not (name and _is_one_person(place.folder)):
        return False
    if re.match(rf"{re.escape(last)}(?:{_GAP}|$)", name, re.I):
        numbered = name[len(last) + 1 :].isdigit()  # as UK1/UK1_017 is, which may be a site's
        if not numbered or _PERSON.fullmatch(last):
            return True
    if homes < 2 or _PERSON.fullmatch(name):
        return False
    if not _DIGIT.search(name) or _SERIES.fullmatch(name) or _PERSON.fullmatch(last):
        return True
    raise UserError(
        f"The layout is ambiguous: in {stem}, the subject may be the folder {last} or the file"
        f" {name}, as other folders hold a file of that name. Say which with --pattern"
        f" '{'*/' * (stem.count('/') - 1)}{{subject}}/*' or"
        f" '{'*/' * (stem.count('/') - 1)}{{dataset}}/{{subject}}'."
    )


class _Owners:
    """Finds the image that a label map belongs to."""

    def __init__(self, keys: dict[str, str]) -> None:
        self._keys = keys
        self._alike: dict[str, set[str]] = defaultdict(set)
        for key in keys:
            self._alike[loose := _ROLE.sub("", key)].add(key)
            self._alike["/" + loose.rpartition("/")[2]].add(key)

    def of(self, key: str) -> str | None:
        """Tries the whole path, then the name alone, then ever shorter starts of the path."""
        ends = [gap.start() for gap in re.finditer(r"[-_. /]", key)]
        loose = _ROLE.sub("", key)
        names = [key, loose, "/" + loose.rpartition("/")[2], *(key[:end] for end in ends[::-1])]
        for name in filter(lambda name: name.strip("/"), names):
            if name in self._keys:
                return name
            if len(self._alike.get(name, ())) == 1:
                return min(self._alike[name])
        return None


def _without_contrast(stem: str) -> str:
    """Removes contrast names from a path: `p1/t1`, `T2/p1` and `p1_flair` all give `p1`."""
    return "/".join(filter(None, (_CONTRAST.sub("", part) for part in stem.split("/")))) or stem
