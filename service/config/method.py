"""Which embedding the index holds: the shipped fold pattern, or an encoder that a site trained."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from dejascan.adapters.errors import UserError
from dejascan.models.fingerprint import METHOD_VERSION

from .settings import CheckSettings

# Strangers' fold patterns score 0 ± 0.05, and one person's in two contrasts 0.35 or more.
FOLDS_LEAST_COSINE = 0.18


@dataclass(frozen=True)
class Method:
    encoder: Path | None
    version: int  # differs with the encoder, so that unlike embeddings are never compared
    least_cosine: float


def method_of(settings: CheckSettings) -> Method:
    if not settings.encoder:
        return Method(None, METHOD_VERSION, settings.least_cosine or FOLDS_LEAST_COSINE)
    own_gate = encoder_gate(settings.encoder)
    digest = hashlib.sha256(str(METHOD_VERSION).encode() + settings.encoder.read_bytes()).digest()
    version = -1 - int.from_bytes(digest[:4]) // 2
    return Method(settings.encoder.absolute(), version, settings.least_cosine or own_gate)


def encoder_gate(path: Path) -> float:
    try:
        with np.load(path) as stored:
            return float(stored["least_cosine"])
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise UserError(f"{path} is not an encoder that `dejascan train` wrote.") from error
