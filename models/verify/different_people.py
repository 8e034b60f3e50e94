"""Measures the evidence on whether two scans of one record show two people."""

import torch

from ..decision import match_of
from ..evidence import Evidence
from ..identity import IdentityMethod
from ..imaging.loaded_scan import LoadedScan
from ..thresholds import SHIPPED
from ..types import Matcher
from .cascade import compare_images, with_identity


@torch.inference_mode()
def tell_apart(a: LoadedScan, b: LoadedScan, method: IdentityMethod) -> Evidence:
    """Has the method compare the two and, unless it finds one person, lets keypoints try too."""
    own = with_identity(Evidence(anatomy=True), method, a, b)
    if match_of(own, SHIPPED):
        return own
    images = compare_images(a, b, [Matcher.KEYPOINTS], method.screen(a, b, proposed=False))
    return images if match_of(images, SHIPPED) else own
