"""The deep supervised autoencoder: a code that both rebuilds the features and gives the class.

It departs from the paper where federating needs it to. LayerNorm stands in for BatchNorm and
dropout is drawn from the case, so that no case's gradient depends on the others at its site. The
activation is smooth, so that rounding in the sum cannot switch a unit on or off.
"""

from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from ..cases import Array, Cases, draw
from ..federation import Federation
from ..steps import step
from .averaging import average
from .descent import Gradient, Training, descend


class Dsae(Training):
    outer_units: int = Field(default=256, ge=1)
    inner_units: int = Field(default=128, ge=1)
    code_units: int = Field(default=16, ge=2)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    reconstruction: float = Field(default=0.75, ge=0)  # the paper's lambda
    squared_error: Literal["mean", "sum"] = "mean"  # over features


SETTINGS = Dsae
GRID = {}

Layers = dict[str, torch.Tensor]


async def fit(federation: Federation, settings: Dsae) -> dict[str, Array]:
    units = [federation.width, settings.outer_units, settings.inner_units, settings.code_units]
    shapes = layer_shapes(units, len(federation.counts))
    per_feature = 1 / federation.width if settings.squared_error == "mean" else 1
    fixed = {
        "units": units,
        "class_weights": federation.class_weights,
        "dropout": settings.dropout,
        "reconstruction": settings.reconstruction * per_feature,
    }

    async def mean_gradient(weights: Array, number: int) -> Array:
        total = await federation.sum(gradient, weights, [federation.seed, number, 0], **fixed)
        return total.gradient / int(federation.counts.sum())

    start = initial_weights(shapes, federation.seed)
    if settings.training == "gradients":
        weights = await descend(mean_gradient, start, settings)
    else:
        weights = await average(federation, gradient, start, settings, fixed)
    layers = _layers(weights, shapes)
    return {name: layer.numpy().copy() for name, layer in layers.items() if "decoder" not in name}


@step
def gradient(
    cases: Cases,
    weights: Array,
    seed: list[int],
    units: list[int],
    class_weights: Array,
    dropout: float,
    reconstruction: float,
) -> Gradient:
    layers = _layers(weights, layer_shapes(units, cases.classes))
    parameters = [layer.requires_grad_() for layer in layers.values()]
    x = torch.from_numpy(cases.x32)
    code = _through(layers, "encoder", x)
    kept = torch.from_numpy(dropout_mask(cases.case, seed, units[-1], dropout))
    loss = functional.cross_entropy(
        _supervise(layers, code, kept),
        torch.tensor(cases.y),
        torch.tensor(class_weights, dtype=torch.float32),
        reduction="sum",
    ) + reconstruction * functional.mse_loss(_through(layers, "decoder", code), x, reduction="sum")
    slopes = [slope.numpy().ravel() for slope in torch.autograd.grad(loss, parameters)]
    return Gradient(np.array(loss.item()), np.concatenate(slopes))


def logits(weights: dict[str, Array], x: Array) -> Array:
    layers = {name: torch.tensor(array, dtype=torch.float64) for name, array in weights.items()}
    return _supervise(layers, _through(layers, "encoder", torch.tensor(x)), 1.0).numpy()


def layer_shapes(units: list[int], classes: int) -> dict[str, tuple[int, ...]]:
    """The network's weights, in the order that they lie in the flat vector."""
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


def dropout_mask(case_keys: Array, seed: list[int], units: int, dropout: float) -> Array:
    bits = draw(case_keys[:, None] + np.arange(units, dtype=np.uint64), *seed)
    return (bits / 2.0**64 >= dropout) / np.float32(1 - dropout)


def _layers(weights: Array, shapes: dict[str, tuple[int, ...]]) -> Layers:
    # DLPack shares read-only memory, about which `from_numpy` warns. Nothing writes to it.
    pieces = torch.from_dlpack(weights).split([int(np.prod(shape)) for shape in shapes.values()])
    return {
        name: piece.view(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)
    }


def _through(layers: Layers, part: str, values: torch.Tensor) -> torch.Tensor:
    for depth in range(3):
        name = f"{part}.{depth}"
        values = functional.gelu(values) if depth else values
        values = functional.linear(values, layers[f"{name}.weight"], layers[f"{name}.bias"])
    return values


def _supervise(layers: Layers, code: torch.Tensor, kept: torch.Tensor | float) -> torch.Tensor:
    normal = functional.layer_norm(code, code.shape[1:], layers["norm.weight"], layers["norm.bias"])
    return functional.linear(normal * kept, layers["supervisor.weight"], layers["supervisor.bias"])
