"""The plain network: the supervised autoencoder without its decoder."""

from . import dsae
from .descent import Training
from .fitting import Baseline
from .private_descent import Pace


class Mlp(Baseline, dsae.Layers, Training):
    pass


class PrivateMlp(dsae.Layers, Pace):
    pass


SETTINGS, PRIVATE = Mlp, PrivateMlp
GRID = {}
fit, logits, numbers_sent = dsae.fit, dsae.logits, dsae.numbers_sent


def uses(settings: dsae.Layers) -> list[str]:
    return ["dsae"]
