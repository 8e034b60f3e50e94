"""One scan of a pair, with what is derived from it only when a comparison gets that far."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ..fingerprint import Features, Preview
from ..head.translation import as_t1
from ..imaging.grid import Grid
from ..imaging.preview import as_grid
from ..volume import Volume


@dataclass(frozen=True)
class LoadedScan:
    features: Features
    load_preview: Callable[[], Preview]  # most candidates are dismissed without it
    load_original: Callable[[], Volume | None]  # None once its file is gone

    @cached_property
    def preview(self) -> Preview:
        return self.load_preview()

    @cached_property
    def image(self) -> Grid:
        return as_grid(self.preview, "cpu")

    @cached_property
    def t1_detail(self) -> Grid:
        assert self.features.head
        return as_t1([self.image], self.features.head.contrast)[0]
