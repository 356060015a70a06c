"""What every picture shares. Each is one small SVG, so that a narrow page can stack them."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine

from xf_runtime._base import printable

INK, ACCENT, FAINT = "#2457a6", "#d9822b", "#9aa3af"
_WIDTH = 3.6  # inches
_STYLE = {
    "text.parse_math": False,  # a dollar sign in a column's name must not start a formula
    "svg.fonttype": "none",  # the browser draws the text, in whatever script
    "svg.hashsalt": "excelformer",
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "legend.frameon": False,
}


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], None]
    height: float = 3.0

    def as_base64(self) -> str:
        with (
            matplotlib.style.context(["default", _STYLE]),
            warnings.catch_warnings(action="ignore"),
        ):
            figure = Figure(figsize=(_WIDTH, self.height))
            content = io.BytesIO()
            figure.suptitle(self.title, x=0.02, ha="left", weight="bold", size=10)
            self.draw(figure.subplots())
            # A layout engine that is left on the figure would have it drawn three times.
            TightLayoutEngine(pad=0.4).execute(figure)
            figure.savefig(content, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
        return base64.b64encode(content.getvalue()).decode()


def shortened(text: object, limit: int = 20) -> str:
    whole = printable(str(text))
    return whole if len(whole) <= limit else whole[: limit - 1] + "\N{HORIZONTAL ELLIPSIS}"
