"""The report's figures, as SVG."""

import io
from collections.abc import Callable

from matplotlib import rc_context
from matplotlib.figure import Figure

from ...common.cases import Array
from ..metrics import roc_curve

# Okabe and Ito's colours, which stay apart with any colour vision.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"
DASHES = "-", "--", ":"
STYLE = {
    "svg.fonttype": "path",
    "svg.hashsalt": "fedlung",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def class_style(position: int) -> tuple[str, str]:
    return COLOURS[position % len(COLOURS)], DASHES[position // len(COLOURS)]


def as_svg(draw: Callable[[Figure], None], inches: tuple[float, float]) -> str:
    with rc_context(STYLE):  # pyright: ignore[reportArgumentType]
        draw(figure := Figure(figsize=inches))
        svg, unstamped = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", metadata=unstamped)
    return svg.getvalue()


def roc_figure(histogram: Array, shown: list[int]) -> str:
    """A curve for each class in `shown`. The page writes the legend, so users' text stays there."""

    def draw(figure: Figure) -> None:
        axes = figure.add_axes((0.14, 0.12, 0.83, 0.85))
        axes.plot([0, 1], [0, 1], color="#bbbbbb", linewidth=0.8)
        for position in shown:
            colour, dash = class_style(position)
            axes.plot(*roc_curve(histogram[position]), color=colour, linestyle=dash)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
        axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))

    return as_svg(draw, (3.8, 3.8))
