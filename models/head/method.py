"""Head MRI as an identity method: a person is known by the folds of their brain."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..evidence import Identity
from ..fingerprint import Fingerprint, Preview, Signature
from ..identity import IdentityMethod, Screening, Vectors
from ..types import Contrast, Units

if TYPE_CHECKING:
    from ..imaging.grid import Grid
    from ..imaging.loaded_scan import LoadedScan

VERSION = 2
EXTENTS_MM = (30, 520)  # no side of a scan that is searched for a head is outside these
MAX_BOX_MM3 = 40e6  # a head and neck; searching a trunk would cost seconds


@dataclass(frozen=True)
class HeadMri(IdentityMethod):
    name = "head"
    anatomy = "brain folds"
    embedding_size = 1024
    can_prove_different = True
    sure_affinity = 0.3  # strangers score 0.01 ± 0.05
    stranger_affinity = 0.14  # five times its error below the gate for the finer embedding

    # Strangers score 0 ± 0.05, and one person in two contrasts 0.35 or more.
    min_cosine: float = 0.18
    encoder: Path | None = None  # a site's own, whose output the index then holds
    encoder_digest: str = ""

    @property
    def version(self) -> str:
        return f"{VERSION} {self.encoder_digest}".strip()

    @property
    def finds_own_copies(self) -> bool:
        return not self.encoder and self.min_cosine <= HeadMri.min_cosine

    def applies(self, preview: Preview) -> bool:
        extent = preview.extent
        sides_fit = EXTENTS_MM[0] <= extent.min() <= extent.max() <= EXTENTS_MM[1]
        return bool(
            sides_fit and extent.prod() <= MAX_BOX_MM3 and preview.units is not Units.HOUNSFIELD
        )

    def embed(
        self, images: Sequence["Grid"], previews: Sequence[Preview]
    ) -> list[Signature | None]:
        from .signature import head_signatures

        return head_signatures(images, previews, self.encoder)

    def screen(self, a: "LoadedScan", b: "LoadedScan", *, proposed: bool) -> Screening:
        from .comparison import screen_heads

        return screen_heads(a, b, proposed=proposed)

    def compare(self, a: "LoadedScan", b: "LoadedScan") -> tuple[Identity, np.ndarray]:
        from .comparison import compare_heads

        return compare_heads(a, b)

    def estimate(self, a: "LoadedScan", b: "LoadedScan") -> tuple[Identity, np.ndarray] | None:
        from .comparison import estimate_heads

        return estimate_heads(a, b)

    def affinities(self, embeddings: Sequence[bytes]) -> np.ndarray:
        vectors = np.array([np.frombuffer(embedding, "<f4") for embedding in embeddings])
        return likeness(vectors, vectors)

    def cosines(self, a: Vectors, b: Vectors) -> Vectors:
        return likeness(a, b)


@dataclass(frozen=True)
class Head:
    """The details of a head's signature."""

    contrast: Contrast
    transform: np.ndarray  # (4, 4) from template to scan coordinates
    fine_embedding: np.ndarray  # longer than the embedding, with a third of its error in cosines

    @classmethod
    def of(cls, fingerprint: Fingerprint) -> "Head":
        details = fingerprint.signatures[HeadMri.name].details
        fine = details["fine_embedding"].astype(np.float32)
        return cls(Contrast(details["contrast"]), details["transform"], fine)


def mirrored(embedding: np.ndarray) -> np.ndarray:
    """The embedding of the same head with left and right swapped."""
    return embedding * np.repeat(np.array([1, -1], np.float32), embedding.shape[-1] // 2)


def likeness(a: Vectors, b: Vectors) -> Vectors:
    """The cosines between embeddings, with the second ones mirrored where that fits better."""
    half = a.shape[-1] // 2
    return a[..., :half] @ b[..., :half].T + abs(a[..., half:] @ b[..., half:].T)
