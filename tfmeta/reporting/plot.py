"""The look that all plots share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfmeta.atomic import replacing

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#444444", "#56B4E9")
_MARKERS = "os^DvPX"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's name may hold a $
}


def use_style() -> None:
    """For commands, before they plot."""
    matplotlib.rcParams.update(_STYLE)


class Plot(NamedTuple):
    figure: Figure

    def save(self, folder: Path, name: str) -> list[Path]:
        with replacing(path := folder / f"{name}.png") as partial:
            self.figure.savefig(partial, dpi=170, metadata={"Software": None})
        return [path]


def panels(rows: int, columns: int, note: str, size: tuple[float, float] = (3.7, 2.9), **shared: Any) -> tuple:
    """A plot with a grid of axes, and a note on the method below it."""
    figure = Figure((size[0] * columns, size[1] * rows + 0.3), layout="constrained")
    figure.supxlabel(note, fontsize=7.5, color="0.3")
    return Plot(figure), figure.subplots(rows, columns, squeeze=False, **shared)


def curve(axes: Axes, x: pd.Series, y: pd.Series, band: pd.Series | None, label: str, style: int, marks: bool) -> None:
    color = _COLORS[style % len(_COLORS)]
    marker = _MARKERS[style % len(_MARKERS)] if marks else ""
    axes.plot(x, y, color=color, marker=marker, markersize=3.5, linewidth=1.3, label=label)
    if band is not None:
        axes.fill_between(x, y - band, y + band, color=color, alpha=0.17, linewidth=0)


def legend(axes: Axes, **options: Any) -> None:
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    if lines:  # given explicitly, or a name that starts with an underscore is left out
        axes.legend(lines, [str(line.get_label()) for line in lines], fontsize=7.5, **options)


def log_ticks(axes: Axes, values: Sequence[float] | np.ndarray) -> None:
    axes.set_xscale("log")
    axes.set_xticks(values, [f"{value:g}" for value in values])
    axes.minorticks_off()
