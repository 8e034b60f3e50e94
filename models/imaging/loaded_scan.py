"""One scan of a pair, with what is derived from it only when a comparison gets that far."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..fingerprint import Features, Fingerprint, Preview
from ..volume import Volume
from .grid import Grid
from .preview import as_grid


@dataclass(frozen=True)
class LoadedScan:
    fingerprint: Fingerprint
    load_preview: Callable[[], Preview]  # most candidates are dismissed without it
    load_original: Callable[[], Volume | None]  # None once its file is gone
    device: str  # where all that is derived from it lies
    _derived: dict[Callable, Any] = field(default_factory=dict)

    @property
    def features(self) -> Features:
        return self.fingerprint.features

    @cached_property
    def preview(self) -> Preview:
        return self.load_preview()

    @cached_property
    def image(self) -> Grid:
        return as_grid(self.preview, self.device)

    def derived[T](self, derive: Callable[["LoadedScan"], T]) -> T:
        """What `derive` makes of this scan, computed once."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return self._derived[derive]
