"""Previews and features on disk, under the key of the voxels that they were made from."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal import igzip

from dejascan.models.fingerprint import Features, Head, Keypoints, Preview
from dejascan.models.words import Contrast

from .errors import UnreadableError
from .files import BROKEN_GZIP, durable

_KEYPOINT_FIELDS = ("positions", "scales", "frames", "descriptors")


@dataclass(frozen=True)
class FingerprintStore:
    folder: Path

    def save_preview(self, key: str, preview: Preview) -> None:
        self._save(key, "preview", vars(preview))

    def preview(self, key: str) -> Preview:
        return Preview(**self._load(key, "preview"))

    def has_preview(self, key: str) -> bool:
        try:
            return bool(self._load(key, "preview"))
        except UnreadableError:
            return False

    def save_features(self, key: str, features: Features) -> None:
        arrays = {"spacing": features.spacing, "anatomy": features.anatomy} | vars(
            features.keypoints
        )
        arrays |= {f"bare_{name}": array for name, array in vars(features.bare_keypoints).items()}
        self._save(key, "features", arrays | (vars(features.head) if features.head else {}))

    def features(self, key: str) -> Features:
        found = self._load(key, "features")
        head = None
        if "fit" in found:
            fit, cover = float(found["fit"]), float(found["cover"])
            head = Head(
                Contrast(str(found["contrast"])),
                found["transform"],
                fit,
                cover,
                found["embedding"],
                bool(found["well_measured"]),
            )
        keypoints, bare = (
            Keypoints(*(found[prefix + name] for name in _KEYPOINT_FIELDS))
            for prefix in ("", "bare_")
        )
        return Features(found["spacing"], head, keypoints, bare, bool(found["anatomy"]))

    def delete(self, key: str) -> None:
        for part in ("preview", "features"):
            self._path(key, part).unlink(missing_ok=True)

    def _path(self, key: str, part: str) -> Path:
        return self.folder / key[:2] / f"{key}.{part}.npz.gz"

    def _save(self, key: str, part: str, arrays: dict) -> None:
        content = io.BytesIO()
        np.savez(content, **arrays)
        with durable(self._path(key, part)) as file:
            file.write(igzip.compress(content.getvalue(), compresslevel=1))

    def _load(self, key: str, part: str) -> dict[str, np.ndarray]:
        try:
            content = igzip.decompress(self._path(key, part).read_bytes())
            with np.load(io.BytesIO(content)) as arrays:
                return dict(arrays)
        except (FileNotFoundError, *BROKEN_GZIP) as error:
            raise UnreadableError("a fingerprint file is missing or damaged") from error
