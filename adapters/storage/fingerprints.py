"""Previews and features on disk, under the key of the voxels that they were made from.

Each file is gzip, for its checksum, of a line of JSON with each array's name, type and shape, and
then their bytes. Every stranger that is dismissed costs two loads, and an `.npz` takes ten times as
long to load.
"""

import itertools
import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from dejascan.models.fingerprint import Features, Head, Keypoints, Preview
from dejascan.models.types import Contrast

from ..errors import UnreadableError
from ..files import BROKEN_GZIP, durable

_GZIP = 16 + zlib.MAX_WBITS
_HALVED = {"frames", "bare_frames", "fine_embedding"}  # three digits are enough for these


@dataclass(frozen=True)
class FingerprintStore:
    folder: Path

    def save_preview(self, key: str, preview: Preview) -> None:
        """As differences along two axes, which wrap around, and save a third of a 1 mm head's."""
        steps = preview.voxels
        for axis in (0, 1):
            steps = np.diff(steps, axis=axis, prepend=np.uint8(0))
        self._save(key, "preview", vars(replace(preview, voxels=steps)), level=1)

    def preview(self, key: str) -> Preview:
        preview = Preview(**self._load(key, "preview"))
        for planes in (preview.voxels, preview.voxels.swapaxes(0, 1)):
            for before, plane in itertools.pairwise(planes):  # np.cumsum is far slower
                plane += before
        return preview

    def has_preview(self, key: str) -> bool:
        try:
            return bool(self._load(key, "preview"))
        except UnreadableError:
            return False

    def save_features(self, key: str, features: Features) -> None:
        arrays: dict = {"spacing": features.spacing, "anatomy": features.anatomy}
        arrays["thumbnail"] = features.thumbnail
        for prefix, keypoints in (("", features.keypoints), ("bare_", features.bare_keypoints)):
            arrays |= {prefix + name: array for name, array in vars(keypoints).items()}
        arrays |= vars(features.head) if features.head else {}
        self._save(key, "features", arrays, level=0)

    def features(self, key: str) -> Features:
        found, head = self._load(key, "features"), None
        if "fit" in found:
            head = Head(**{field.name: found[field.name] for field in fields(Head)})
            head = replace(head, contrast=Contrast(head.contrast))
        keypoints, bare = (
            Keypoints(*(found[prefix + field.name] for field in fields(Keypoints)))
            for prefix in ("", "bare_")
        )
        return Features(
            found["spacing"], head, keypoints, bare, found["anatomy"], found["thumbnail"]
        )

    def delete(self, key: str) -> None:
        for part in ("preview", "features"):
            self.path(key, part).unlink(missing_ok=True)

    def path(self, key: str, part: str) -> Path:
        return self.folder / f"{key[:2]}/{key}.{part}.gz"

    def _save(self, key: str, part: str, values: dict, *, level: int) -> None:
        arrays = {n: np.asarray(v, np.float16 if n in _HALVED else None) for n, v in values.items()}
        layout = json.dumps([(name, a.dtype.str, a.shape) for name, a in arrays.items()])
        content = b"".join(
            [layout.encode(), b"\n", *(array.tobytes() for array in arrays.values())]
        )
        # Noisy voxels repeat only in runs, and such coding is a twentieth smaller than ISA-L's.
        packer = zlib.compressobj(level, wbits=_GZIP, memLevel=9, strategy=zlib.Z_RLE)
        with durable(self.path(key, part)) as file:
            file.write(packer.compress(content) + packer.flush())

    def _load(self, key: str, part: str) -> dict:
        try:
            layout, _, content = igzip.decompress(self.path(key, part).read_bytes()).partition(
                b"\n"
            )
            return dict(_fields(json.loads(layout), content))
        except (FileNotFoundError, ValueError, *BROKEN_GZIP) as error:
            raise UnreadableError("a fingerprint file is missing or damaged") from error


def _fields(layout: list, content: bytes) -> Iterator[tuple[str, Any]]:
    start = 0
    for name, kind, shape in layout:
        stored = np.frombuffer(content, kind, math.prod(shape), start).reshape(shape)
        start += stored.nbytes
        yield (
            name,
            np.array(stored, np.float32 if name in _HALVED else None) if shape else stored.item(),
        )
