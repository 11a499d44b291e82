"""Line charts, attention maps and spectrograms, as `data:` URLs that a page embeds."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sonant.reports.page import data_url

_MAX_POINTS = 300
_MARKED_POINTS = 40

Curve = tuple[np.ndarray, np.ndarray]


def line_chart(curves: Mapping[str, Curve], *, percent: bool = False, log: bool = False) -> str:
    """Named curves of (steps, values). A long one is averaged down to fewer points."""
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
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=[1, 2, 5] if high < 300 * low else [1]))
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(ticker.FormatStrFormatter("%g"))  # A factor would not fit.
    if percent:
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    if len(curves) > 1:
        axes.legend(frameon=False)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return _image_url(figure, "image/svg+xml", format="svg", metadata={"Date": None})


def attention_picture(attention: Float[np.ndarray, "steps symbols"], step_seconds: float) -> str:
    """Time runs to the right and the text upwards, so good attention is a rising line."""
    figure = Figure(figsize=(2.8, 2.1))
    figure.subplots_adjust(left=0.2, right=0.97, bottom=0.22, top=0.97)
    axes = figure.add_subplot(xlabel="Seconds", ylabel="Symbol")
    _show(axes, attention, step_seconds, vmin=0, vmax=1)
    return _image_url(figure, "image/png", format="png", dpi=100)


def spectrogram_picture(
    mels: Mapping[str, Float[np.ndarray, "frames mels"]], frame_seconds: float
) -> str:
    """Named spectrograms, one above another, on the colour scale of the first."""
    figure = Figure(figsize=(7, 3))
    figure.subplots_adjust(left=0.05, right=0.99, bottom=0.15, top=0.98, hspace=0.08)
    first = next(iter(mels.values()))
    for axes, (name, frames) in zip(
        figure.subplots(len(mels), sharex=True), mels.items(), strict=True
    ):
        _show(axes, frames, frame_seconds, vmin=first.min(), vmax=first.max())
        axes.set(ylabel=name, yticks=[])
    axes.set(xlabel="Seconds", xlim=(0, max(map(len, mels.values())) * frame_seconds))
    return _image_url(figure, "image/png", format="png", dpi=100)


def _averaged(values: np.ndarray) -> np.ndarray:
    if len(values) <= _MAX_POINTS:
        return values
    return np.array([part.mean() for part in np.array_split(values, _MAX_POINTS)])


def _show(axes: Axes, values: np.ndarray, seconds: float, vmin: float, vmax: float) -> None:
    extent = 0, len(values) * seconds, 0, values.shape[1]
    axes.imshow(
        values.T, "magma", aspect="auto", interpolation="nearest", origin="lower", extent=extent,
        vmin=vmin, vmax=vmax,
    )  # fmt: skip


def _image_url(figure: Figure, media_type: str, **options: Any) -> str:
    image = io.BytesIO()
    figure.savefig(image, **options)
    return data_url(media_type, image.getvalue())
