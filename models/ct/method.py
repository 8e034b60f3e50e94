"""CT as an identity method: a person is known by the detail of their bones, lungs and muscles."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..evidence import Identity
from ..fingerprint import DESCRIPTOR_SIZE, Fingerprint, Preview, Signature
from ..identity import IdentityMethod, Screening
from ..types import Units

if TYPE_CHECKING:
    from ..imaging.grid import Grid
    from ..imaging.loaded_scan import LoadedScan

VERSION = 2
EXTENTS_MM = (30, 2500)
MAX_BOX_MM3 = 600e6  # a whole body in the widest field of view
# A window leaves much of a CT at its lower end, and its bones at the upper.
MIN_BLACK, MIN_WHITE = 0.15, 0.004
# Descriptors are stored as bytes. On this scale the index takes them as it does a keypoint's.
BYTE_CENTRE, BYTE_SCALE = 160, 110
BEST = 20


@dataclass(frozen=True)
class Ct(IdentityMethod):
    name = "ct"
    anatomy = "bones and tissues"
    embedding_size = None
    sure_affinity = 0.93  # strangers' skulls reach 0.83
    can_prove_different = True

    @property
    def version(self) -> str:
        return str(VERSION)

    def applies(self, preview: Preview) -> bool:
        extent = preview.extent
        sides_fit = EXTENTS_MM[0] <= extent.min() <= extent.max() <= EXTENTS_MM[1]
        if not (sides_fit and extent.prod() <= MAX_BOX_MM3):
            return False
        if preview.modality or preview.units is Units.HOUNSFIELD:
            return preview.modality in ("", "CT")
        return preview.share_at(0) >= MIN_BLACK and preview.share_at(255) >= MIN_WHITE

    def embed(
        self, images: Sequence["Grid"], previews: Sequence[Preview]
    ) -> list[Signature | None]:
        from .signature import ct_signature

        return list(map(ct_signature, images, previews))

    def screen(self, a: "LoadedScan", b: "LoadedScan", *, proposed: bool) -> Screening:
        from .comparison import screen_cts

        return screen_cts(a, b, proposed=proposed)

    def compare(self, a: "LoadedScan", b: "LoadedScan") -> tuple[Identity, np.ndarray]:
        from .comparison import compare_cts

        return compare_cts(a, b)

    def affinities(self, embeddings: Sequence[bytes]) -> np.ndarray:
        """The mean cosine of each two scans' best matching descriptors."""
        scans = [
            _decoded(np.frombuffer(own, np.uint8).reshape(-1, DESCRIPTOR_SIZE))
            for own in embeddings
        ]
        found = np.eye(len(scans))
        for a, b in itertools.combinations(range(len(scans)), 2):
            found[a, b] = found[b, a] = np.sort((scans[a] @ scans[b].T).max(1))[-BEST:].mean()
        return found


@dataclass(frozen=True)
class Landmarks:
    """The details of a CT's signature, best first."""

    places: np.ndarray  # (n, 3) mm
    descriptors: np.ndarray  # (n, DESCRIPTOR_SIZE) of about unit length

    @classmethod
    def of(cls, fingerprint: Fingerprint) -> "Landmarks":
        details = fingerprint.signatures[Ct.name].details
        return cls(details["places"], _decoded(details["descriptors"]))


def _decoded(descriptors: np.ndarray) -> np.ndarray:
    return (descriptors - np.float32(BYTE_CENTRE)) / BYTE_SCALE
