"""The jobs that compare two scans. They import torch as they run, so the coordinator need not."""

from collections.abc import Collection

from dejascan.models.evidence import Evidence
from dejascan.models.identity import IdentityMethod
from dejascan.models.types import Matcher

from .device import on_device
from .scan_files import ScanFiles, load_scan


def compare(
    a: ScanFiles,
    b: ScanFiles,
    matchers: Collection[Matcher],
    earlier: Evidence | None = None,
    linked: bool = False,
    device: str = "cpu",
) -> Evidence:
    from dejascan.models.verify.cascade import verify

    return on_device(
        device,
        lambda on: verify(load_scan(a, on), load_scan(b, on), matchers, earlier, linked=linked),
    )


def tell_apart(a: ScanFiles, b: ScanFiles, method: IdentityMethod, device: str = "cpu") -> Evidence:
    from dejascan.models.verify import different_people

    return on_device(
        device, lambda on: different_people.tell_apart(load_scan(a, on), load_scan(b, on), method)
    )


def prefer(a: ScanFiles, b: ScanFiles, evidence: Evidence) -> int:
    """1 if the first of two copies is the better, -1 if the second is, and else 0."""
    from dejascan.models.verify.better_copy import better_copy

    return better_copy(load_scan(a, "cpu"), load_scan(b, "cpu"), evidence)
