"""Checking the arguments that say what to read: the sample rate, channels, track and times."""

import numbers
import re
from collections.abc import Iterable, Sequence
from typing import Literal

from sonant.errors import UsageError

# These limits are so wide that only a mistake or a damaged header passes them.
MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 64
# A comma before three digits is SRT's decimal point only after a colon.
_CLOCK = re.compile(
    r"\s*([0-9]{1,8}(\.[0-9]*|,[0-9]{1,2})?|[0-9]{1,4}(:[0-5]?[0-9]){1,2}([.,][0-9]*)?)\s*"
)

Channels = Literal["mix"] | int | Sequence[int]
Track = int | str | None


def check_rate(rate: object, name: str) -> float:
    """Return the argument called `name` as a rate in Hz, or refuse it."""
    if rate is None:
        raise UsageError(
            f"{name} is missing, and samples do not carry their rate. "
            f"Pass the rate of the recording in Hz, such as {name}=16000."
        )
    if not isinstance(rate, numbers.Real) or rate < MIN_SAMPLE_RATE or not rate <= MAX_SAMPLE_RATE:
        raise UsageError(
            f"{name}={rate!r} is not a sample rate. Pass a number of Hz from "
            f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}, such as {name}=16000."
        )
    return float(rate)


def parse_channels(value: object) -> Literal["mix", "split"] | int:
    """The value of `--channels`: "mix", "split", or the number of one channel."""
    word = value.strip().lower() if isinstance(value, str) else None
    if word == "mix" or value is None:
        return "mix"
    if word == "split":
        return "split"
    if (number := _as_index(value)) is None:
        raise UsageError(
            f"--channels {value!r} is not a choice of channels. "
            "Give mix, split, or the number of one channel, counted from 0."
        )
    return number


def parse_track(value: object) -> Track:
    """The value of `--track`: a number, a language in lower case, or None for a player's choice."""
    if value is None:
        return None
    if (number := _as_index(value)) is not None:
        return number
    if isinstance(value, str) and re.fullmatch(r"[a-z]{2,}([-_][a-z0-9]+)*", value.strip(), re.I):
        return value.strip().lower().replace("_", "-")
    raise UsageError(
        f"--track {value!r} is not a track. "
        "Give its number, counted from 0 among the audio tracks, or its language, such as fr."
    )


def parse_time(value: object, option: str) -> float | None:
    """The value of `--start` or `--end`: seconds, or a time on a clock, such as 1:02:03.5."""
    if value is None:
        return None
    if isinstance(value, str) and _CLOCK.fullmatch(value):
        fields = reversed(value.replace(",", ".").split(":"))
        return sum(float(field) * 60**place for place, field in enumerate(fields))
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < 1e9:
        return float(value)
    raise UsageError(f"{option} {value!r} is not a time. Give seconds, or a time such as 1:02:03.5")


def channel_numbers(channels: object) -> tuple[int, ...] | None:
    """The channels to mix, in order and each once, or None for all of them."""
    if isinstance(channels, str | bytes) or not isinstance(channels, Iterable):
        choice = parse_channels(channels)
        if choice == "split":
            raise UsageError(
                "channels='split' would give several waveforms. Read each by its number, from 0."
            )
        return None if choice == "mix" else (choice,)
    indices = [_as_index(each) for each in channels]
    if not indices or None in indices:
        raise UsageError(f"channels={channels!r} must list channel numbers, counted from 0.")
    return tuple(sorted({index for index in indices if index is not None}))


def _as_index(value: object) -> int | None:
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"\s*[0-9]{1,9}\s*", value) else None
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0:
        return int(value)
    return None
