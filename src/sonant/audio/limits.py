"""Bounds on rates, channels and holes, so wide that only a mistake or damage passes them."""

import numbers

from sonant.errors import UsageError

MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 64
# The silence that the timestamps of one file may ask for in all.
MAX_HOLE_SECONDS = 4 * 3_600
# A longer hole has to fit the file's stated length or, in a broadcast, have pictures in it.
MAX_UNBACKED_HOLE_SECONDS = 600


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
