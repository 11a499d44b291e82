"""From the corpora that a user names to the measured utterances of a recogniser or a voice."""

from collections.abc import Callable

import msgspec
import numpy as np

from sonant.audio.fingerprint import band_powers
from sonant.corpus.reading import read_transcribed
from sonant.records import Progress, Utterance
from sonant.runs import format_1
from sonant.runs.lengths import Measured, is_small, measure
from sonant.runs.prepared import Admission, Sources
from sonant.runs.recipe import CtcRecipe, VoiceRecipe
from sonant.runs.splitting import Parts, Splitter
from sonant.training.cluster import check_same_in_all


def read_parts(
    sources: Sources,
    config: CtcRecipe | VoiceRecipe,
    *,
    admission: Admission,
    read: Callable[[Utterance, int], np.ndarray],
    progress: Progress,
) -> Parts:
    """Measure the utterances, each decoded by `read`, and split them."""
    rate, data = config.model.sample_rate, config.data
    splitter = Splitter(rate, admission.problems)

    def read_and_fingerprint(utterance: Utterance, sample_rate: int) -> np.ndarray:
        samples = read(utterance, sample_rate)
        splitter.fingerprints.add(utterance, band_powers(samples, sample_rate))
        return samples

    def measured(utterances: list[Utterance], exact: bool | None = None) -> Measured:
        check_same_in_all("their number of utterances", msgspec.json.encode(len(utterances)))
        exact = is_small(utterances) if exact is None else exact
        limits = rate, data.max_seconds, admission.problems, progress
        # Format 1 splits by id alone.
        reader = read if admission.is_format_1 else read_and_fingerprint
        return measure(utterances, *limits, exact=exact, read=reader)

    if admission.is_format_1:
        return format_1.read_parts(sources, config, measured)
    corpus = read_transcribed(sources.corpus, "train")
    if sources.valid is None:
        has_init = sources.init is not None
        return splitter.hold_out(measured(corpus), data.valid_share, has_init=has_init)
    valid = read_transcribed(sources.valid, "dev")
    return splitter.set_apart(measured(corpus), measured(valid))
