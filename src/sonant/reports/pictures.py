"""Attention and spectrograms, as images that a page holds within itself."""

import io
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sonant.reports.page import data_url


def attention_picture(attention: Float[np.ndarray, "steps symbols"], step_seconds: float) -> str:
    """Time runs to the right and the text upwards, so sound attention is a rising line."""
    figure = Figure(figsize=(2.8, 2.1))
    figure.subplots_adjust(left=0.2, right=0.97, bottom=0.22, top=0.97)
    axes = figure.add_subplot(xlabel="Seconds", ylabel="Symbol")
    _show(axes, attention, step_seconds, vmin=0, vmax=1)
    return _png(figure)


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
    return _png(figure)


def _show(axes: Axes, values: np.ndarray, seconds: float, vmin: float, vmax: float) -> None:
    extent = 0, len(values) * seconds, 0, values.shape[1]
    axes.imshow(
        values.T, "magma", aspect="auto", interpolation="nearest", origin="lower", extent=extent,
        vmin=vmin, vmax=vmax,
    )  # fmt: skip


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=100)
    return data_url("image/png", image.getvalue())
