"""Converting arrays in memory to mono float32 samples at a given rate."""

import os
from collections.abc import Sequence

import numpy as np
import soxr
from numpy.typing import ArrayLike, NDArray

from sonant.audio.chunks import Samples
from sonant.audio.mixing import Downmix, gram_matrix
from sonant.audio.options import MAX_CHANNELS, Channels, channel_numbers, check_rate
from sonant.errors import AudioError
from sonant.records import Utterance

_FILE_HEADERS = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"NIST", b"FORM", b"ID3", b"\x1aE\xdf\xa3")


def convert_samples(
    array: ArrayLike, sample_rate: float | None, target_rate: float, *, channels: Channels = "mix"
) -> Samples:
    """Turn a user's array into mono float32 samples at `target_rate`.

    Args:
        array: [samples], [channels, samples] or [samples, channels]: the shorter axis holds the
            channels. Integers are PCM and are scaled to [-1, 1); floats keep their scale. A list
            must be flat, since a list of arrays is more often several clips than channels.
        sample_rate: The rate of `array` in Hz.
        target_rate: The rate of the result in Hz.
        channels: "mix", the number of one channel from 0, or several numbers to mix.

    Raises:
        UsageError: A rate is missing or absurd.
        AudioError: The array is not a finite waveform, or lacks the channel.
    """
    from_rate = check_rate(sample_rate, "sample_rate")
    to_rate = check_rate(target_rate, "target_rate")
    rows = _as_channels(array)
    if chosen := channel_numbers(channels):
        if chosen[-1] >= len(rows):
            raise AudioError(
                f"The array has no channel {chosen[-1]}: it has {len(rows)}, counted from 0."
            )
        rows = rows[list(chosen)]
    mono = Downmix.average(gram_matrix(rows))(rows) if len(rows) > 1 else rows[0]
    return resample(mono, from_rate, to_rate)


def split_samples(array: ArrayLike, sample_rate: float | None, target_rate: float) -> list[Samples]:
    """What `convert_samples` gives for each channel."""
    from_rate = check_rate(sample_rate, "sample_rate")
    return [resample(row, from_rate, target_rate) for row in _as_channels(array)]


def is_list_of_recordings(value: object) -> bool:
    """Whether it is a list, a tuple or the like that holds arrays, lists or files, not numbers."""
    if not isinstance(value, Sequence) or isinstance(value, str | memoryview) or not value:
        return False
    first = value[0]
    is_file = isinstance(first, os.PathLike | Utterance) or hasattr(first, "read")
    return is_file or isinstance(first, Sequence) or getattr(first, "ndim", 0) > 0


def convert_stream_input(array: ArrayLike) -> Samples:
    """A copy, as floats, of the samples that are pushed into a stream.

    They may be too few to tell channels from samples, or to tell the scale from the values. So they
    must be mono, and of a type that has a known scale.
    """
    samples = _as_numbers(array)
    if samples.ndim > 2 or (samples.ndim == 2 and samples.shape[1] != 1):
        raise AudioError(
            f"A push must be mono, as [samples], and this one has shape {samples.shape}. "
            "Average its channels first."
        )
    if samples.dtype.kind in "iu" and samples.dtype.itemsize > 2:
        raise AudioError(
            f"The scale of {samples.dtype} samples is unknown. Push floats from -1 to 1, or int16."
        )
    return _finite_floats(samples.ravel())


def has_file_header(data: bytes) -> bool:
    """Whether bytes that were meant to be raw PCM begin as an audio file does."""
    return data.startswith(_FILE_HEADERS) or data[4:8] == b"ftyp"


def resample(samples: ArrayLike, from_rate: float, to_rate: float) -> Samples:
    """Resample mono float samples, with no delay. The rates need not be whole numbers."""
    from_rate, to_rate = check_rate(from_rate, "from_rate"), check_rate(to_rate, "to_rate")
    samples = np.ascontiguousarray(samples, np.float32)
    return samples if from_rate == to_rate else soxr.resample(samples, from_rate, to_rate)


def pcm_to_float(samples: NDArray) -> NDArray[np.float32]:
    """Map the full range of an integer type to [-1, 1). Floats are only cast."""
    with np.errstate(over="ignore"):  # Callers refuse the infinities that an overflow leaves.
        floats = samples.astype(np.float32, order="C")
    if samples.dtype.kind in "iu":
        floats *= 2.0 ** (1 - 8 * samples.dtype.itemsize)
    if samples.dtype.kind == "u":
        floats -= 1
    return floats


def _finite_floats(samples: NDArray) -> NDArray[np.float32]:
    if not np.isfinite(floats := pcm_to_float(samples)).all():
        raise AudioError(
            "The samples include NaN or infinity. Check the step that made them, "
            "or clear those values with numpy.nan_to_num."
        )
    return floats


def _as_channels(array: ArrayLike) -> NDArray[np.float32]:
    return _finite_floats(_narrowed(_channels_first(_as_numbers(array))))


def _as_numbers(array: ArrayLike) -> NDArray:
    if is_list_of_recordings(array):
        raise AudioError(
            "A list of arrays or of lists is not one waveform. Pass each clip on its own, join "
            "the parts of one with numpy.concatenate, or its channels with numpy.stack."
        )
    try:
        samples = np.asarray(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise AudioError(f"The samples do not form an array: {error}") from error
    # Casting rules, unlike a list of kinds, also admit bfloat16.
    if samples.dtype == bool or not np.can_cast(samples.dtype, np.float32, "same_kind"):
        raise AudioError(
            f"Samples must be integers or floats, not {samples.dtype}. Pass a waveform; "
            "for raw PCM bytes, use numpy.frombuffer(data, numpy.int16)."
        )
    return samples


def _channels_first(samples: NDArray) -> NDArray:
    squeezed = samples.squeeze()
    if samples.ndim == 0 or squeezed.ndim > 2:
        raise AudioError(
            f"An array of shape {samples.shape} is not a waveform. "
            "Pass one recording as [samples], [channels, samples] or [samples, channels]."
        )
    if squeezed.ndim < 2 or squeezed.size == 0:
        return squeezed.reshape(1, -1)
    if min(squeezed.shape) > MAX_CHANNELS:
        raise AudioError(
            f"An array of shape {samples.shape} has more than {MAX_CHANNELS} channels. "
            "Pass the waveform of one recording, not features or a batch."
        )
    return squeezed if squeezed.shape[0] <= squeezed.shape[1] else squeezed.T


def _narrowed(samples: NDArray) -> NDArray:
    """Undo the widening that a Python list or a cast gives PCM, which would scale it to silence."""
    if samples.dtype.kind == "i" and samples.dtype.itemsize > 2 and samples.size:
        low, high = samples.min(), samples.max()
        for dtype in (np.int16, np.int32):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return samples.astype(dtype)
    return samples
