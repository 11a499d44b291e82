"""What can be wrong with the audio of one utterance."""

import os
from collections.abc import Iterator

from sonant.inspection.kinds import Problem
from sonant.inspection.sound import Sound
from sonant.records import Utterance

_CLIPPED, _BADLY_CLIPPED = 0.005, 0.05
# Stated lengths are rounded, and a codec may add a frame or two.
SLACK_SECONDS = 0.1
# A segment that runs this far past the end of its recording may have lost a word.
_LOST_SECONDS = 0.5
# `data.max_seconds` of the built-in recipes that train a recogniser.
LONG_SECONDS = 40


def reading_problems(each: Utterance, sound: Sound | str) -> Iterator[Problem]:
    """Whether the audio is there, whole, and as long as the corpus says."""
    if isinstance(sound, str):
        exists = os.path.exists(each.audio)  # noqa: PTH110 (never raises)
        yield Problem(each.id, "unreadable_audio" if exists else "missing_audio", sound)
        return
    lacking = 0 if each.duration is None else each.duration - sound.seconds
    if sound.damage:
        yield Problem(each.id, "truncated_audio", f"{each.audio} {sound.damage}.")
    elif each.offset is not None and lacking > _LOST_SECONDS:
        message = f"{each.audio} ends {lacking:.2f} s before this part of it does."
        yield Problem(each.id, "truncated_audio", message)
    elif abs(lacking) > SLACK_SECONDS:
        message = f"It lasts {sound.seconds:.2f} s, and the corpus states {each.duration:g} s."
        yield Problem(each.id, "wrong_duration", message, fault=False)
    if sound.seconds > LONG_SECONDS:
        message = f"It lasts {sound.seconds:,.1f} s. Training takes up to {LONG_SECONDS} s."
        yield Problem(each.id, "long_audio", message, fault=False)


def level_problems(each: Utterance, sound: Sound) -> Iterator[Problem]:
    """Whether it is silent or clipped."""
    if sound.is_silent:
        message = f"Its {sound.seconds:.2f} s hold only silence or steady noise."
        yield Problem(each.id, "silent_audio", message)
    elif sound.clipped >= _CLIPPED:
        message = f"{sound.clipped:.1%} of its samples are clipped."
        yield Problem(each.id, "clipped_audio", message, sound.clipped >= _BADLY_CLIPPED)
