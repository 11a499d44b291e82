"""Line charts, as images that a page holds within itself."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FormatStrFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from sonant.reports.page import data_url

_MAX_POINTS = 300
_MARKED_POINTS = 40

Curve = tuple[np.ndarray, np.ndarray]


def line_chart(curves: Mapping[str, Curve], *, percent: bool = False, log: bool = False) -> str:
    """Named (steps, values) as a `data:` URL. A long curve is averaged over stretches of steps."""
    figure = Figure(figsize=(4.6, 2.5))
    figure.subplots_adjust(left=0.15, right=0.96, bottom=0.18, top=0.96)
    axes = figure.add_subplot(xlabel="Step")
    for name, (steps, values) in curves.items():
        finite = np.isfinite(values)
        steps, values = _averaged(steps[finite]), _averaged(values[finite])
        axes.plot(
            steps, values, "o-" if len(steps) <= _MARKED_POINTS else "-", label=name, ms=3, lw=1.2
        )
    low, high = axes.dataLim.intervaly
    if log and low > 0 and high > 20 * low:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        axes.yaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    else:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))  # There is no room for a factor.
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(curves) > 1:
        axes.legend(frameon=False)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", image.getvalue())


def _averaged(values: np.ndarray) -> np.ndarray:
    if len(values) <= _MAX_POINTS:
        return values
    return np.array([part.mean() for part in np.array_split(values, _MAX_POINTS)])
