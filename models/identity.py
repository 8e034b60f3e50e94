"""What an identity method provides. Its description loads no torch; only its work does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np

from .evidence import Identity
from .fingerprint import Preview, Signature
from .thresholds import GATES

if TYPE_CHECKING:
    from torch import Tensor

    from .imaging.grid import Grid
    from .imaging.loaded_scan import LoadedScan

Vectors = TypeVar("Vectors", np.ndarray, "Tensor")


@dataclass(frozen=True)
class Screening:
    """A method's quick look at two scans, which tells the verifier what is worth trying."""

    method: str = ""
    start: np.ndarray | None = None  # (4, 4) from which to overlay them, if they seem alike
    min_votes: int = GATES.min_votes  # that keypoints need to give another start
    strangers: bool = False  # they are so unlike that keypoints are not asked
    worth_comparing: bool = False  # by `compare`, if no overlay agrees


class IdentityMethod(ABC):
    """A way to recognise a person in one kind of scan. `methods.py` lists those in use."""

    name: ClassVar[str]  # in the `checks` column, and the key of its thresholds
    anatomy: ClassVar[str]  # what it compares, in the plural, for sentences
    can_prove_different: ClassVar[bool]
    # An embedding is one vector of this size, searched by cosine. With None it is descriptors of
    # landmarks, which vote for scans as those of keypoints do.
    embedding_size: ClassVar[int | None]
    min_cosine: float = 0  # from which the index proposes a scan, if it searches by cosine
    # Within a record, scans with this affinity are taken for one person without registering.
    sure_affinity: ClassVar[float]
    # Below this affinity, `screen` is sure to call two well-measured scans strangers.
    stranger_affinity: ClassVar[float | None] = None

    @property
    @abstractmethod
    def version(self) -> str:
        """Changes whenever old signatures cannot be compared with new ones."""

    @property
    def finds_own_copies(self) -> bool:
        """Whether its search proposes every two well-measured scans that keypoints could match."""
        return False

    @abstractmethod
    def applies(self, preview: Preview) -> bool:
        """Whether `embed` is worth trying, judged cheaply."""

    @abstractmethod
    def embed(
        self, images: Sequence["Grid"], previews: Sequence[Preview]
    ) -> list[Signature | None]:
        """Each scan's signature, or None if it does not show what the method needs."""

    @abstractmethod
    def screen(self, a: "LoadedScan", b: "LoadedScan", *, proposed: bool) -> Screening:
        """Takes a quick look at two scans. `proposed` says that its own index proposed them."""

    @abstractmethod
    def compare(self, a: "LoadedScan", b: "LoadedScan") -> tuple[Identity, np.ndarray]:
        """Registers the two. Returns what it measured, and the transform from `a` to `b`."""

    def estimate(self, a: "LoadedScan", b: "LoadedScan") -> tuple[Identity, np.ndarray] | None:
        """About the least that `compare` would give, unregistered. None if they may be copies."""
        return None

    @abstractmethod
    def affinities(self, embeddings: Sequence[bytes]) -> np.ndarray:
        """(n, n): how alike each two stored embeddings are, from 0 or less to 1."""

    def cosines(self, a: Vectors, b: Vectors) -> Vectors:
        """(n, m): the products by which rows of embeddings are searched."""
        return a @ b.T
