"""From previews to their fingerprints, on the CPU or a GPU alike."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ..fingerprint import Features, Fingerprint, Preview, Signature
from ..identity import IdentityMethod
from ..imaging.batching import in_batches
from ..imaging.grid import Grid
from ..imaging.preview import AIR, as_grid
from ..methods import METHODS, Methods, versions_of
from .anatomy import looks_like_anatomy, looks_like_label_map
from .keypoints import NO_KEYPOINTS, find_keypoints

Scans = Mapping[int, tuple[Grid, Preview]]  # by their place in the batch

ROUNDED_SPREAD_MM = 13  # which gives about a hundred keypoints


@torch.inference_mode()
def measure(
    previews: Sequence[Preview],
    device: str,
    methods: Methods = METHODS,
    earlier: Sequence[Fingerprint | None] = (),
) -> list[Fingerprint]:
    """Each preview's fingerprint, which is the same whichever others it is measured with.

    The parts of an `earlier` fingerprint that are still current are taken over, not measured.
    """
    scans = {n: (as_grid(preview, device), preview) for n, preview in enumerate(previews)}
    versions = [versions_of(methods, preview.version) for preview in previews]

    def current(part: str) -> dict[int, Fingerprint]:
        return {
            n: old
            for n, old in enumerate(earlier)
            if old and all(old.versions.get(p) == versions[n][p] for p in ("preview", part))
        }

    kept = current("features")
    features = {n: old.features for n, old in kept.items()}
    features |= _features({n: scan for n, scan in scans.items() if n not in kept})
    signatures: list[dict[str, Signature]] = [{} for _ in previews]
    for method in methods:
        kept = current(method.name)
        found = {n: old.signatures.get(method.name) for n, old in kept.items()}
        claimed = {n for n in scans if any(own.exclusive for own in signatures[n].values())}
        found |= _signatures(method, {n: scans[n] for n in scans if n not in {*kept, *claimed}})
        for n, signature in found.items():
            if signature:
                signatures[n][method.name] = signature
    return [
        Fingerprint(features[n], signatures[n], _is_anatomy(*scan, signatures[n]), versions[n])
        for n, scan in scans.items()
    ]


def _is_anatomy(image: Grid, preview: Preview, signatures: Mapping[str, Signature]) -> bool:
    """Whether the scan shows a person. A method that recognises it has the last word."""
    verdicts = [s.anatomy for s in signatures.values() if s.anatomy is not None]
    return any(verdicts) if verdicts else looks_like_anatomy(image, preview)


def _features(scans: Scans) -> dict[int, Features]:
    images = [image for image, _ in scans.values()]
    # A tool that loses the header leaves 1 mm cubes, so such a copy shows this view of the scan.
    as_cubes = {
        n: Grid(image.values, preview.native_shape * 1.0)
        for n, (image, preview) in scans.items()
        if not np.allclose(preview.native_spacing, 1, atol=0.12)
    }
    headerless = dict(zip(as_cubes, find_keypoints(list(as_cubes.values())), strict=True))
    thumbnails = in_batches(_thumbnails, [Grid(image.values, np.full(3, 32.0)) for image in images])
    rounded = list(map(_rounded, images))
    keypoints, rounded_keypoints = find_keypoints(images), find_keypoints(rounded)
    return {
        n: Features(
            preview.native_spacing,
            keypoints[place],
            headerless.get(n, NO_KEYPOINTS),
            rounded_keypoints[place],
            rounded[place].extent / preview.extent,
            thumbnails[place],
        )
        for place, (n, (_, preview)) in enumerate(scans.items())
    }


def _rounded(image: Grid) -> Grid:
    """The image in a box in which its foreground has the same spread along each axis."""
    mass = (image.values - AIR).clamp_(min=0)
    planes = mass.sum(2)
    spreads = []
    for profile in (planes.sum(1), planes.sum(0), mass.sum((0, 1))):
        weights = profile.cpu().double().numpy() + 1e-9
        places = (np.arange(len(weights)) + 0.5) / len(weights)
        spreads.append(np.sqrt(np.cov(places, aweights=weights, ddof=0)))
    return Grid(image.values, np.round(ROUNDED_SPREAD_MM / np.maximum(spreads, 0.1), 1))


def _signatures(method: IdentityMethod, scans: Scans) -> dict[int, Signature | None]:
    tried = [
        n
        for n, (image, preview) in scans.items()
        if method.applies(preview) and not looks_like_label_map(image)
    ]
    found = method.embed([scans[n][0] for n in tried], [scans[n][1] for n in tried])
    return dict(zip(tried, found, strict=True))


def _thumbnails(batch: Grid) -> list[np.ndarray]:
    detail = batch.at_resolution(1, 0.5).detail(1, 0.02).values.flatten(1)
    return list((24 * detail).round().clamp(-127, 127).char().cpu().numpy())
