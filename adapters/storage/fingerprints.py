"""Previews and fingerprints on disk, under the key of the voxels that they were made from.

Each file is gzip, for its checksum, of a line of JSON with each array's name, type and shape, and
then their bytes. Every stranger that is dismissed costs two loads, and an `.npz` takes ten times as
long to load. Slashes in a name give its place in nested dictionaries.
"""

import itertools
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from dejascan.models.fingerprint import (
    FEATURES_VERSION,
    Features,
    Fingerprint,
    Keypoints,
    Preview,
    Signature,
)
from dejascan.models.types import Units

from ..errors import UnreadableError
from ..files import BROKEN_GZIP, durable

_GZIP = 16 + zlib.MAX_WBITS
_KEYPOINTS = ("keypoints", "headerless_keypoints", "rounded_keypoints")


@dataclass(frozen=True)
class FingerprintStore:
    folder: Path

    def save_preview(self, key: str, preview: Preview) -> None:
        """Saves differences along two axes, which wrap around and take a third less space."""
        steps = preview.voxels
        for axis in (0, 1):
            steps = np.diff(steps, axis=axis, prepend=np.uint8(0))
        self._save(key, "preview", vars(replace(preview, voxels=steps)), level=1)

    def preview(self, key: str) -> Preview:
        preview = Preview(**self._load(key, "preview"))
        for planes in (preview.voxels, preview.voxels.swapaxes(0, 1)):
            for before, plane in itertools.pairwise(planes):  # np.cumsum is far slower
                plane += before
        return replace(preview, units=Units(preview.units))

    def save_fingerprint(self, key: str, fingerprint: Fingerprint) -> None:
        parts = {**vars(fingerprint), "features": asdict(fingerprint.features)}
        parts["signatures"] = {name: vars(own) for name, own in fingerprint.signatures.items()}
        for name in _KEYPOINTS:  # three digits are enough for their frames
            parts["features"][name]["frames"] = parts["features"][name]["frames"].astype("f2")
        self._save(key, "features", parts, level=0)

    def fingerprint(self, key: str) -> Fingerprint:
        parts = self._load(key, "features")
        if parts.get("versions", {}).get("features") != str(FEATURES_VERSION):
            raise UnreadableError("a fingerprint file waits to be made again after an upgrade")
        features = parts["features"]
        for name in _KEYPOINTS:
            frames = features[name]["frames"].astype(np.float32)
            features[name] = Keypoints(**features[name] | {"frames": frames})
        signatures = {name: Signature(**own) for name, own in parts.get("signatures", {}).items()}
        return Fingerprint(Features(**features), signatures, parts["anatomy"], parts["versions"])

    def path(self, key: str, part: str) -> Path:
        return self.folder / f"{key[:2]}/{key}.{part}.gz"

    def _save(self, key: str, part: str, values: dict, *, level: int) -> None:
        arrays = dict(_flattened(values))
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
            return _nested(json.loads(layout), content)
        except (FileNotFoundError, ValueError, *BROKEN_GZIP) as error:
            raise UnreadableError("a fingerprint file is missing or damaged") from error


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        elif value is not None:
            yield prefix + name, np.asarray(value)


def _nested(layout: list, content: bytes) -> dict[str, Any]:
    values: dict[str, Any] = {}
    start = 0
    for path, kind, shape in layout:
        stored = np.frombuffer(content, kind, math.prod(shape), start).reshape(shape)
        start += stored.nbytes
        *parents, name = path.split("/")
        home = values
        for parent in parents:
            home = home.setdefault(parent, {})
        home[name] = stored.copy() if shape else stored.item()
    return values
