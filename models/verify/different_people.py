"""Measures the evidence that two scans of one record show two people."""

import torch

from ..decision import match_of
from ..evidence import Evidence
from ..imaging.loaded_scan import LoadedScan
from ..thresholds import SHIPPED
from ..types import Matcher
from .cascade import compare_images, shared_method, with_identity


@torch.inference_mode()
def tell_apart(a: LoadedScan, b: LoadedScan) -> Evidence:
    """Has an identity method compare the two, and lets keypoints try to match them as well."""
    method = shared_method(a, b)
    if not (method and method.can_prove_different):
        return Evidence()
    images = compare_images(a, b, [Matcher.KEYPOINTS], method.screen(a, b, proposed=False))
    return images if match_of(images, SHIPPED) else with_identity(images, method, a, b)
