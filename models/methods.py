"""The identity methods in use. A new one needs a line here, and its thresholds."""

from collections.abc import Sequence

from .ct.method import Ct
from .fingerprint import FEATURES_VERSION, PREVIEW_VERSION
from .head.method import HeadMri
from .identity import IdentityMethod

Methods = Sequence[IdentityMethod]

METHODS: Methods = (HeadMri(), Ct())


def versions_of(methods: Methods, preview: int = PREVIEW_VERSION) -> dict[str, str]:
    """The version of each part of a fingerprint that these methods make."""
    shared = {"preview": str(preview), "features": str(FEATURES_VERSION)}
    return shared | {method.name: method.version for method in methods}
