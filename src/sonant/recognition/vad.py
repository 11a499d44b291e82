"""Voice activity detection, with pyannote's segmentation model (Plaquet and Bredin, 2023).

It needs no JAX. Whatever the sample rate, the probability of speech comes in steps of 10 ms.
"""

import functools
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from jaxtyping import Float, Int

from sonant.audio.arrays import resample
from sonant.audio.chunks import Samples, cut_chunks
from sonant.audio.loudness import measure_levels
from sonant.audio.options import Track
from sonant.audio.recording import Audio, AudioSelection, Recording
from sonant.errors import ModelError
from sonant.threads import map_ahead

if TYPE_CHECKING:
    import onnxruntime

DETECTOR = "onnx-community/pyannote-segmentation-3.0"
STEPS_PER_SECOND = 100

Probabilities = Float[np.ndarray, " steps"]
_Levels = Float[np.ndarray, " steps"]  # In decibels.

# The model's sample rate, the samples between its frames, and those that each frame sees.
_RATE, _STRIDE, _FIELD = 16_000, 270, 991
# It was trained on windows of this length. The last of a recording takes up to half as much again.
_WINDOW_SECONDS = 10
_SHORTEST_SECONDS = 1.0
_SHORTEST_PAUSE = 30  # In steps.
_MARGIN_SECONDS = 0.1
# The onset and the offset of a region, as probabilities.
_CLEAR, DOUBTFUL = (0.7, 0.5), (0.5, 0.35)
# The model doubts some speech as much as a cry or an engine. So a sound that is longer than a word
# needs a higher onset, unless it has faint syllables: swings of level between two time scales.
_WORD_SECONDS, _LONG_ONSET = 0.7, 0.9
_SYLLABLE_STEPS, _SYLLABLES_PER_SECOND = (5, 25), 2
_RISE_DECIBELS, _SWING_DECIBELS, _RANGE_DECIBELS = 1.5, (2.3, 3.6), 35
_CERTAIN, _NEAR_SECONDS = 0.95, 15
# A faint stretch leaves out the ends of its loud neighbours, and has a range that hiss lacks.
_FAINT_DECIBELS, _ACTIVE_DECIBELS, _DECAY_STEPS, _SHORTEST_FAINT_STEPS = 20, 15, 15, 80
_LOADING = threading.Lock()


class SpeechRegion(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stretch of speech. It has a `channel`, counted from 0, if the channels were split."""

    start: float
    end: float
    channel: int | None = None


class VoiceActivity(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where one recording holds speech. It is also the sequence of the regions in `speech`.

    `audio`, `channel` and `track` are as in a `Transcript`.
    """

    audio: str | None
    duration: float
    speech: tuple[SpeechRegion, ...]
    channel: int | tuple[int, ...] | None = None
    track: Track = None

    def __iter__(self) -> Iterator[SpeechRegion]:
        return iter(self.speech)

    def __len__(self) -> int:
        return len(self.speech)

    def __getitem__(self, index: int) -> SpeechRegion:
        return self.speech[index]


def detect_speech(
    audio: Audio,
    *,
    sample_rate: int | None = None,
    channels: int | str = "mix",
    track: int | str | None = None,
) -> VoiceActivity:
    """The speech in a file of any length, or in an array of samples at `sample_rate`.

    `channels` and `track` are as for `Recognizer.transcribe`.

    Raises:
        AudioError: The audio cannot be read.
        ModelError: The detector cannot be downloaded.
    """
    selection = AudioSelection.parse(channels, track)
    recordings = selection.open(audio, array_rate=sample_rate, sample_rate=_RATE)
    durations, regions = zip(*map(_detect, recordings), strict=True)
    first = recordings[0]
    return VoiceActivity(
        audio=first.path,
        duration=max(durations),
        speech=tuple(sorted((r for each in regions for r in each), key=lambda r: r.start)),
        channel=first.channel if first.split_channel is None else None,
        track=first.track,
    )


def _detect(recording: Recording) -> tuple[float, list[SpeechRegion]]:
    length, scores, levels = 0, [], []
    for samples, probabilities in score_windows(recording.blocks(), _RATE):
        length += len(samples)
        scores.append(probabilities)
        framed = samples, _RATE, samples_per_step(_RATE), len(probabilities)
        levels.append(measure_levels(*framed, emphasize=False).ravel())
    times = find_speech(np.concatenate(scores), np.concatenate(levels)) / STEPS_PER_SECOND
    times = times.clip(max=length * 1000 // _RATE / 1000)
    channel = recording.split_channel
    return length / _RATE, [SpeechRegion(a, b, channel) for a, b in times.tolist() if a < b]


def samples_per_step(sample_rate: int) -> int:
    return round(sample_rate / STEPS_PER_SECOND)


def find_speech(probabilities: Probabilities, levels: _Levels) -> Int[np.ndarray, "regions 2"]:
    """The step at which each region of speech starts, and that before which it ends.

    A doubtful sound is likely a faint remark if a second of certain speech is near, else noise.
    """
    reach, counts = _NEAR_SECONDS * STEPS_PER_SECOND, np.cumsum(probabilities > _CERTAIN)
    counts = np.pad(np.r_[0, counts], reach, "edge")
    is_near = np.greater_equal((counts[2 * reach :] - counts[: -2 * reach])[1:], STEPS_PER_SECOND)
    onset, offset = np.where(is_near[:, None], DOUBTFUL, _CLEAR).T
    for start, stop in find_runs(probabilities > offset):
        is_long = stop - start > _WORD_SECONDS * STEPS_PER_SECOND
        if is_long and not (is_near[start:stop].any() or _has_faint_syllables(levels[start:stop])):
            onset[start:stop] = _LONG_ONSET
    margin = round(_MARGIN_SECONDS * STEPS_PER_SECOND)
    regions = find_regions(probabilities, onset, offset) + np.array([-margin, margin])
    return join_runs(regions.clip(0, len(probabilities)), _SHORTEST_PAUSE)


def _has_faint_syllables(levels: _Levels) -> bool:
    """Whether the level rises and falls as it does in speech under noise.

    Of clear speech, whose swings are deeper, the model is sure. So those are barks or knocks.
    """
    levels = levels.clip(levels.max() - _RANGE_DECIBELS)
    fast, slow = (
        np.convolve(np.pad(levels, steps // 2, "edge"), np.ones(steps) / steps, "valid")
        for steps in _SYLLABLE_STEPS
    )
    swings = fast - slow
    rises = (np.diff(np.sign(swings[np.abs(swings) > _RISE_DECIBELS])) > 0).sum()
    rate = rises * STEPS_PER_SECOND / len(levels)
    least, most = _SWING_DECIBELS
    return bool(rate >= _SYLLABLES_PER_SECOND and least <= swings.std() <= most)


def find_regions(
    probabilities: Probabilities, onset: float | np.ndarray, offset: float | np.ndarray
) -> Int[np.ndarray, "regions 2"]:
    """The runs of steps above `offset` that have one above `onset`, with short pauses closed."""
    runs, is_above = find_runs(probabilities > offset), probabilities > onset
    runs = runs[[is_above[start:stop].any() for start, stop in runs]]
    return join_runs(runs, _SHORTEST_PAUSE)


def find_runs(mask: np.ndarray) -> Int[np.ndarray, "runs 2"]:
    """The start and the stop of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def join_runs(runs: Int[np.ndarray, "runs 2"], shortest_gap: int) -> Int[np.ndarray, "joined 2"]:
    """Close the gaps that are shorter than this."""
    closed = np.flatnonzero(runs[1:, 0] - runs[:-1, 1] < shortest_gap)
    return np.delete(runs, np.r_[2 * closed + 1, 2 * closed + 2]).reshape(-1, 2)


def score_windows(
    blocks: Iterable[Samples], sample_rate: int
) -> Iterator[tuple[Samples, Probabilities]]:
    """A recording in consecutive windows, at least one, each with its probabilities of speech.

    The windows do not depend on the sizes of the blocks, and memory does not grow with their count.
    """
    size = _WINDOW_SECONDS * STEPS_PER_SECOND * samples_per_step(sample_rate)
    # Each chunk looks half a window ahead, so that no short window is left at the end.
    chunks = cut_chunks(blocks, size + size // 2, hop=size)
    windows = (samples if is_last else samples[:size] for samples, _, is_last in chunks)
    return map_ahead(lambda window: (window, speech_probabilities(window, sample_rate)), windows)


def speech_probabilities(samples: Samples, sample_rate: int) -> Probabilities:
    """The probability of speech in each step of one window, of up to about 15 s, at any gain.

    The model judges a sound beside the loudest in its window. So a faint stretch, as of a distant
    speaker, is scored again alone, and counts if the model is then certain.
    """
    step, probabilities = samples_per_step(sample_rate), _score(samples, sample_rate)
    levels = measure_levels(samples, sample_rate, step, len(probabilities), emphasize=False).ravel()
    for start, stop in _find_faint_sounds(levels):
        doubted = probabilities[start:stop]
        if (doubted < _CLEAR[1]).sum() >= _SHORTEST_PAUSE:
            again = _score(samples[start * step : stop * step], sample_rate)
            if (again > _CERTAIN).sum() >= _SHORTEST_PAUSE:
                probabilities[start:stop] = np.maximum(doubted, again)
    return probabilities


def _find_faint_sounds(levels: _Levels) -> list[list[int]]:
    """The long stretches that stay far below the loudest level, and yet rise and fall."""
    runs = find_runs(levels < levels.max(initial=-np.inf) - _FAINT_DECIBELS)
    runs = runs + np.array([_DECAY_STEPS, -_DECAY_STEPS])
    return [
        [start, stop]
        for start, stop in runs.tolist()
        if stop - start >= _SHORTEST_FAINT_STEPS
        and np.ptp(np.sort(levels[start:stop])[[_DECAY_STEPS, -_DECAY_STEPS]]) > _ACTIVE_DECIBELS
    ]


def _score(samples: Samples, sample_rate: int) -> Probabilities:
    step = samples_per_step(sample_rate)
    centres = (np.arange(-(-len(samples) // step)) + 0.5) * step * _RATE / sample_rate
    if not len(samples) or not (peak := np.abs(samples).max()):
        return np.zeros(len(centres), np.float32)
    window = resample(samples / peak, sample_rate, _RATE)
    window = np.pad(window, (0, max(0, round(_SHORTEST_SECONDS * _RATE) - len(window))))
    with _LOADING:
        detector = load_detector()
    [[log_probs]] = detector.run(None, {"input_values": window[None, None]})
    # The first class is "nobody speaks". The others are speakers, alone or in pairs.
    speech = 1 - np.exp(log_probs[:, 0])
    frames = np.arange(len(speech)) * _STRIDE + _FIELD / 2
    return np.interp(centres, frames, speech).astype(np.float32)


@functools.cache
def load_detector() -> "onnxruntime.InferenceSession":
    """The model, which is downloaded on first use. Any thread may run it."""
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf

    from sonant.weights.download import fetch_file

    options = onnxruntime.SessionOptions()
    # It runs in its caller's thread: a pool of its own would spin on the recogniser's cores.
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for every length of clip.
    for replace in (False, True):  # A copy that is damaged or cut short is downloaded again.
        try:
            path = fetch_file(DETECTOR, "onnx/model.onnx", replace=replace)
            return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        except ModelError as error:
            raise ModelError(
                f"The speech detector is {'damaged' if replace else 'missing'}, though --no-vad "
                f"transcribes without it. {error}"
            ) from error
        except (InvalidProtobuf, InvalidArgument, Fail) as error:
            damage = error
    raise ModelError(f"The speech detector {path.resolve()} is damaged: {damage}") from damage
