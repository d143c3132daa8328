"""Plots for reports, as SVG. Importing this takes most of a second."""

import io
from collections.abc import Callable

import matplotlib
import matplotlib.figure
from matplotlib.axes import Axes

from packhorse.formats.page import Figure


def plot(
    draw: Callable[[Axes], object], caption: str, size_in: tuple[float, float] = (9, 4.5)
) -> Figure:
    # A $ in a user's text is no formula, and equal data gives equal bytes.
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "packhorse"}):
        figure = matplotlib.figure.Figure(figsize=size_in, layout="constrained")
        draw(figure.add_subplot())
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Figure(svg.getvalue(), caption)
