"""Previews and features on disk, under the key of the voxels that they were made from.

Each file is one NumPy record, gzipped. It loads several times faster than an `.npz` archive.
"""

import io
import itertools
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
from isal import igzip

from dejascan.models.fingerprint import Features, Head, Keypoints, Preview
from dejascan.models.words import Contrast

from .errors import UnreadableError
from .files import BROKEN_GZIP, durable

_HALVED = {"frames", "bare_frames", "fine_embedding"}  # three digits are enough for these


@dataclass(frozen=True)
class FingerprintStore:
    folder: Path

    def save_preview(self, key: str, preview: Preview) -> None:
        """As differences along two axes, which wrap around, and save a third of a 1 mm head's."""
        steps = preview.voxels
        for axis in (0, 1):
            steps = np.diff(steps, axis=axis, prepend=np.uint8(0))
        self._save(key, "preview", vars(replace(preview, voxels=steps)))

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
        self._save(key, "features", arrays | (vars(features.head) if features.head else {}))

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
        return self.folder / key[:2] / f"{key}.{part}.npy.gz"

    def _save(self, key: str, part: str, values: dict) -> None:
        arrays = {n: np.asarray(v, np.float16 if n in _HALVED else None) for n, v in values.items()}
        layout = np.dtype([(name, a.dtype, a.shape) for name, a in arrays.items()], align=True)
        record, content = np.zeros((), layout), io.BytesIO()
        for name, array in arrays.items():
            record[name] = array
        np.save(content, record)
        with durable(self.path(key, part)) as file:
            file.write(igzip.compress(content.getbuffer(), compresslevel=1))

    def _load(self, key: str, part: str) -> dict:
        try:
            record = np.load(io.BytesIO(igzip.decompress(self.path(key, part).read_bytes())))
        except (FileNotFoundError, *BROKEN_GZIP) as error:
            raise UnreadableError("a fingerprint file is missing or damaged") from error
        arrays = {name: record[name] for name in record.dtype.names}
        arrays |= {name: arrays[name].astype(np.float32) for name in _HALVED & arrays.keys()}
        return {name: array if array.ndim else array.item() for name, array in arrays.items()}
