"""Finds and describes the landmarks of a CT."""

from ..fingerprint import Preview, Signature
from ..imaging.grid import Grid
from ..types import Units
from .body import find_body, has_many_tissues
from .landmarks import describe, find_landmarks
from .method import BYTE_CENTRE, BYTE_SCALE

MIN_LANDMARKS = 30
INDEXED_LANDMARKS = 160
MAX_SPACING_MM = 6.5  # of a well-measured scan's preview


def ct_signature(image: Grid, preview: Preview) -> Signature | None:
    """The scan's signature, or None if it shows no body, or too little in it."""
    body = find_body(image, preview)
    places = find_landmarks(body)
    if len(places) < MIN_LANDMARKS:
        return None
    scaled = describe(body.image, places) * BYTE_SCALE + BYTE_CENTRE
    descriptors = scaled.round().clamp(0, 255).byte().cpu().numpy()
    return Signature(
        descriptors[:INDEXED_LANDMARKS],
        quality=float(min(1, 0.3 / image.spacing.max())),
        well_measured=bool(
            preview.units is Units.HOUNSFIELD and image.spacing.max() <= MAX_SPACING_MM
        ),
        focus=places.median(0).values.cpu().double().numpy(),
        details={"places": places.cpu().numpy(), "descriptors": descriptors},
        anatomy=has_many_tissues(body) or None,
    )
