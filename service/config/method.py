"""The identity methods and thresholds, as the settings adjust them."""

import hashlib
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dejascan.adapters.errors import UserError
from dejascan.models.head.method import HeadMri
from dejascan.models.methods import METHODS, Methods
from dejascan.models.thresholds import SHIPPED, Thresholds

from .settings import CheckSettings


def methods_of(settings: CheckSettings) -> Methods:
    return tuple(_head(m, settings) if isinstance(m, HeadMri) else m for m in METHODS)


def thresholds_of(settings: CheckSettings) -> Thresholds:
    return replace(SHIPPED, min_score=settings.least_score)


def _head(method: HeadMri, settings: CheckSettings) -> HeadMri:
    if encoder := settings.encoder:
        digest = hashlib.sha256(encoder.read_bytes()).hexdigest()[:16]
        method = HeadMri(encoder_gate(encoder), encoder.absolute(), digest)
    return replace(method, min_cosine=settings.least_cosine or method.min_cosine)


def encoder_gate(path: Path) -> float:
    """The cosine from which the encoder's embeddings are worth comparing."""
    try:
        with np.load(path) as stored:
            return float(stored["least_cosine"])
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise UserError(f"{path} is not an encoder that `dejascan train` wrote.") from error
