"""When an encoder-decoder's words are spoken, going by its cross attention and the audio's levels.

A token attends to the start of its sound, and the first after a pause to that pause as well. So
quiet frames do not count, and a word lasts until the next one starts or its sound ends.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from sonant.decode.greedy import TimedTokens
from sonant.decode.words import Span, Timeline, spans_of
from sonant.text import Vocabulary

# Some frames draw attention from every token. This quantile over the tokens is taken to be that.
_BACKGROUND, _FEWEST_TOKENS = 0.4, 6
# A frame is a token's if it has this share of a usual token's peak. Each end of that is trimmed.
_LEAST_ATTENTION, _TRIMMED = 0.12, 0.2
# Frames count less from this far below the loud ones nearby, and not at all from this far.
_SOUND_DECIBELS, _QUIET_DECIBELS, _NEARBY_SECONDS = 20, 30, 1.0
# A word reaches at most this far past its attention, and over no quiet stretch as long as this.
_LONGEST_TAIL_SECONDS, _PAUSE_SECONDS = 0.7, 0.1


def attended_spans(
    tokens: Int[np.ndarray, " tokens"],
    *,
    log_probs: Float[np.ndarray, " tokens"],
    attention: Float[np.ndarray, "tokens frames"],
    vocabulary: Vocabulary,
    timeline: Timeline,
    lag: int = 0,
) -> list[Span]:
    """The words that the tokens spell, on the frames of `timeline`. Attention is `lag` late."""
    if not len(tokens):
        return []
    loudness = _loudness(timeline)
    if len(tokens) >= _FEWEST_TOKENS:
        attention = attention - np.quantile(attention, _BACKGROUND, axis=0)
    evidence = np.pad(attention, ((0, 0), (0, lag)))[:, lag : lag + len(loudness)] * loudness
    least = _LEAST_ATTENTION * np.median(evidence.max(axis=1))
    starts, ends = _trim(find_path(evidence - least), evidence).T
    spans = spans_of(TimedTokens(tokens, starts, ends, log_probs), vocabulary)
    return _follow_sound(list(spans), loudness > 0, timeline.timing.frame_seconds)


def find_path(scores: Float[np.ndarray, "tokens frames"]) -> Int[np.ndarray, "tokens 2"]:
    """The start and the stop of a run of frames for each token, in order, with the best total.

    Unlike dynamic time warping, it may give frames to no token, and a token no frame. So speech
    that a text omits stretches no word.
    """
    places = np.arange(scores.shape[1] + 1)

    def running_best(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        best = np.maximum.accumulate(values)
        return best, np.maximum.accumulate(np.where(values == best, places, 0))

    best, choices = np.zeros(len(places)), []
    for totals in np.pad(scores.cumsum(axis=1, dtype=float), ((0, 0), (1, 0))):
        before, starts = running_best(best - totals)
        best, stops = running_best(before + totals)
        choices.append((starts, stops))
    runs, frame = [], scores.shape[1]
    for starts, stops in reversed(choices):
        runs.append((starts[stops[frame]], stops[frame]))
        frame = runs[-1][0]
    return np.array(runs[::-1], np.int32).reshape(-1, 2)


def _trim(runs: Int[np.ndarray, "tokens 2"], evidence: np.ndarray) -> Int[np.ndarray, "tokens 2"]:
    """A token with no frames goes where the one before it ends, or else the first that has some."""
    trimmed, last = runs.copy(), None
    for n, (start, stop) in enumerate(runs):
        if stop > start:
            mass = evidence[n, start:stop].clip(0).cumsum()
            middle = np.searchsorted(mass, mass[-1] * np.array([_TRIMMED, 1 - _TRIMMED]))
            trimmed[n] = start + middle + (0, 1)
            if last is None:
                trimmed[:n] = trimmed[n, 0]
            last = trimmed[n, 1]
        else:
            trimmed[n] = last or 0
    return trimmed


def _loudness(timeline: Timeline) -> Float[np.ndarray, " frames"]:
    """From 0 for a quiet frame to 1 for one with a vowel or a consonant."""
    reach, shares = round(_NEARBY_SECONDS / timeline.timing.frame_seconds), []
    for levels in (timeline.levels, timeline.plain_levels):
        if levels is not None:
            padded = np.pad(frames := levels.max(axis=1), reach, "edge")
            loud = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1).max(axis=1)
            loud = np.maximum(loud, np.quantile(frames, 0.95) - _SOUND_DECIBELS)
            shares.append((frames - loud + _QUIET_DECIBELS) / (_QUIET_DECIBELS - _SOUND_DECIBELS))
    return np.max(shares, axis=0).clip(0, 1)


def _follow_sound(spans: Sequence[Span], is_sound: np.ndarray, frame_seconds: float) -> list[Span]:
    tail, pause = (round(each / frame_seconds) for each in (_LONGEST_TAIL_SECONDS, _PAUSE_SECONDS))
    followed, next_start = [], len(is_sound)
    for span in reversed(spans):
        if span.is_spoken:
            end = span.end
            for frame in range(end, min(next_start, span.end + tail)):
                if frame - end >= pause:
                    break
                end = frame + 1 if is_sound[frame] else end
            span, next_start = span._replace(end=end), span.start
        followed.append(span)
    return followed[::-1]
