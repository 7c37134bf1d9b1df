"""Fitting any method by name, on the features or on another method's codes."""

from typing import Literal

import numpy as np

from ..federation import Federation
from ..moments import class_moments
from ..settings import Settings
from .catalogue import code_source, method_named
from .fitted import Fitted
from .rescaling import rescaling


class Baseline(Settings):
    on: Literal["features", "dsae", "latent"] = "features"


async def fit_method(federation: Federation, name: str, settings: Settings) -> Fitted:
    """Fits that ask for the same method and settings on the same cases share the work."""
    return await federation.once(_fit, name, settings)


async def _fit(federation: Federation, name: str, settings: Settings) -> Fitted:
    encoders = []
    if source := code_source(settings):
        encoders, federation = await federation.once(_codes, source)
    found = await method_named(name).fit(federation, settings)
    return (found if isinstance(found, Fitted) else Fitted(name, found)).after(*encoders)


async def _codes(federation: Federation, name: str) -> tuple[list[Fitted], Federation]:
    """The codes are centred, and given one scale on which their mean variance is 1."""
    model = await fit_method(federation, name, federation.settings_of(name))
    encoders = list(model.encoders) or [model]
    moments = await class_moments(federation.through(*encoders))
    mean, variance = moments.pooled(federation.counts)
    scale = np.full(len(mean), max(variance.mean(), 1e-12) ** -0.5)
    encoders.append(rescaling(np.arange(len(mean)), scale, -mean * scale))
    return encoders, federation.through(*encoders)
