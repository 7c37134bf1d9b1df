"""The deep supervised autoencoder: a code that both rebuilds the features and gives the class.

It departs from the paper where federating needs it to. LayerNorm stands in for BatchNorm and
dropout is drawn from the case, so that no case's gradient depends on the others at its site. The
activation is smooth, so that rounding in the sum cannot switch a unit on or off.
"""

import math
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from ..cases import Array, Cases, draw
from ..federation import Federation
from ..privacy.clipping import Contributions
from ..settings import Settings
from ..steps import step
from .averaging import average
from .descent import Gradient, Training, descend
from .private_descent import Pace, descend_privately


class Architecture(Settings):
    outer_units: int = Field(default=256, ge=1, le=4096)
    inner_units: int = Field(default=128, ge=1, le=4096)
    code_units: int = Field(default=16, ge=2, le=4096)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    reconstruction: float = Field(default=0.75, ge=0)  # the paper's lambda
    squared_error: Literal["mean", "sum"] = "mean"  # over features

    def units(self, features: int) -> list[int]:
        return [features, self.outer_units, self.inner_units, self.code_units]


class Dsae(Architecture, Training):
    pass


class PrivateDsae(Architecture, Pace):
    pass


SETTINGS, PRIVATE = Dsae, PrivateDsae
GRID = {}


async def fit(federation: Federation, settings: Dsae | PrivateDsae) -> dict[str, Array]:
    units = settings.units(federation.width)
    shapes = layer_shapes(units, len(federation.counts))
    per_feature = 1 / federation.width if settings.squared_error == "mean" else 1
    design = {
        "units": units,
        "dropout": settings.dropout,
        "reconstruction": settings.reconstruction * per_feature,
    }
    fixed = {"class_weights": federation.class_weights, "design": design}

    async def mean_gradient(weights: Array, number: int) -> Array:
        total = await federation.sum(gradient, weights, [federation.seed, number, 0], **fixed)
        return total.gradient / int(federation.counts.sum())

    start = initial_weights(shapes, federation.seed)
    if isinstance(settings, PrivateDsae):
        weights = await descend_privately(
            federation,
            case_gradients,
            start,
            settings,
            {"design": design},
            usual_clip=1.0,
            stable_rate=0.5,
            weight_noise=0.5 / federation.width**0.5,
        )
    elif settings.training == "gradients":
        weights = await descend(mean_gradient, start, settings)
    else:
        weights = await average(federation, gradient, start, settings, fixed)
    layers = _split(weights, shapes)
    return {name: layer.copy() for name, layer in layers.items() if "decoder" not in name}


@step
def gradient(
    cases: Cases, weights: Array, seed: list[int], class_weights: Array, design: dict[str, Any]
) -> Gradient:
    loss, contributions = _backward(cases, weights, seed, class_weights, **design)
    return Gradient(loss, contributions.total())


@step
def case_gradients(
    cases: Cases, weights: Array, seed: list[int], say: Array, design: dict[str, Any]
) -> Contributions:
    _, contributions = _backward(cases, weights, seed, np.ones(cases.classes), **design)
    return Contributions(contributions.blocks, say[cases.y])


def size(settings: Architecture, features: int, classes: int) -> int:
    return sum(map(math.prod, layer_shapes(settings.units(features), classes).values()))


def logits(weights: dict[str, Array], x: Array) -> Array:
    network = Network({name: array.astype(float) for name, array in weights.items()})
    with torch.no_grad():
        return network.supervise(network.through("encoder", torch.tensor(x)), 1.0).numpy()


class Network:
    """Keeps each layer's input and output, whose slopes give every case's own gradient."""

    def __init__(self, weights: dict[str, Array]) -> None:
        # DLPack shares read-only memory, about which `from_numpy` warns. Nothing writes to it.
        self._weights = {name: torch.from_dlpack(array) for name, array in weights.items()}
        self._passed: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def through(self, part: str, values: torch.Tensor) -> torch.Tensor:
        for depth in range(3):
            values = self._layer(f"{part}.{depth}", functional.gelu(values) if depth else values)
        return values

    def supervise(self, code: torch.Tensor, kept: torch.Tensor | float) -> torch.Tensor:
        normal = self._layer("norm", functional.layer_norm(code, code.shape[1:]))
        return self._layer("supervisor", normal * kept)

    def contributions(self, loss: torch.Tensor) -> Contributions:
        slopes = torch.autograd.grad(loss, [output for _, output in self._passed.values()])
        ones, blocks = np.ones((len(slopes[0]), 1), np.float32), []
        for (name, (values, _)), slope in zip(self._passed.items(), slopes, strict=True):
            inputs, slope = values.detach().numpy(), slope.numpy()
            blocks += [(slope * inputs, ones) if name == "norm" else (slope, inputs), (slope, ones)]
        return Contributions(blocks)

    def _layer(self, name: str, values: torch.Tensor) -> torch.Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        output = (
            values * weight + bias if name == "norm" else functional.linear(values, weight, bias)
        )
        self._passed[name] = values, output.requires_grad_(torch.is_grad_enabled())
        return output


def _backward(
    cases: Cases,
    weights: Array,
    seed: list[int],
    class_weights: Array,
    units: list[int],
    dropout: float,
    reconstruction: float,
) -> tuple[Array, Contributions]:
    network = Network(_split(weights, layer_shapes(units, cases.classes)))
    x, y = torch.from_numpy(cases.x32), torch.tensor(cases.y)
    code = network.through("encoder", x)
    rebuilt = network.through("decoder", code)
    scores = network.supervise(
        code, torch.from_numpy(dropout_mask(cases, seed, units[-1], dropout))
    )
    say = torch.tensor(class_weights, dtype=torch.float32)
    loss = functional.cross_entropy(scores, y, say, reduction="sum")
    loss = loss + reconstruction * functional.mse_loss(rebuilt, x, reduction="sum")
    return np.array(loss.item()), network.contributions(loss)


def layer_shapes(units: list[int], classes: int) -> dict[str, tuple[int, ...]]:
    """The network's weights, in the order in which they are used and lie in the flat vector."""
    shapes: dict[str, tuple[int, ...]] = {}
    for part, sizes in (("encoder", units), ("decoder", units[::-1])):
        for depth, (inputs, outputs) in enumerate(pairwise(sizes)):
            shapes[f"{part}.{depth}.weight"] = (outputs, inputs)
            shapes[f"{part}.{depth}.bias"] = (outputs,)
    code = units[-1]
    supervisor = {"supervisor.weight": (classes, code), "supervisor.bias": (classes,)}
    return shapes | {"norm.weight": (code,), "norm.bias": (code,)} | supervisor


def initial_weights(shapes: dict[str, tuple[int, ...]], seed: int) -> Array:
    random = np.random.default_rng(seed)
    pieces = [
        random.uniform(-1, 1, shape) / shape[1] ** 0.5
        if len(shape) == 2
        else np.full(shape, name == "norm.weight")
        for name, shape in shapes.items()
    ]
    return np.concatenate([piece.ravel() for piece in pieces], dtype=np.float32)


def dropout_mask(cases: Cases, seed: list[int], units: int, dropout: float) -> Array:
    bits = draw(cases.case[:, None] + np.arange(units, dtype=np.uint64), *seed)
    return (bits / 2.0**64 >= dropout) / np.float32(1 - dropout)


def _split(weights: Array, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    layers, start = {}, 0
    for name, shape in shapes.items():
        layers[name] = weights[start : (start := start + math.prod(shape))].reshape(shape)
    return layers
