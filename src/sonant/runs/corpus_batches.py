"""`sonant.CorpusBatches`: the batches of `sonant train`, for a task of your own."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from sonant import checks
from sonant.audio.options import check_rate
from sonant.corpus.mixture import Mixture
from sonant.errors import CorpusError
from sonant.records import no_progress
from sonant.runs.data import measure
from sonant.runs.problems import Problems
from sonant.tasks import Batch
from sonant.tasks.batches import Batches
from sonant.tasks.dataset import Dataset
from sonant.text import Normalizer, UnknownCharacterError, Vocabulary

_Path = str | os.PathLike[str]


class CorpusBatches:
    """Endless batches of a corpus, the same on every pass, so that `fit` resumes exactly.

    A batch's arrays are two `Seq`s: waveforms `[rows, samples]`, and token ids `[rows, tokens]`
    with a place of padding to spare, for a decoder's end token. Audio is read as it is needed. An
    utterance that cannot be read is named in a warning, and left out.

    Args:
        corpus: A corpus with transcripts, or a list of them.
        sample_rate: That of the waveforms.
        batch_seconds: The audio in a batch, padding included.
        weight: For each corpus, in proportion, its share of the utterances that are drawn.
        vocabulary: By default the blank, and then the characters of the transcripts.
        normalizer: Puts each text in the form that the model is to write.
        speeds: Those of speed perturbation, such as (0.9, 1.0, 1.1).
        num_shapes: The number of padded lengths. Each is compiled once.
        max_seconds: Longer utterances are named and left out.
        seed: Decides the order.

    Attributes:
        utterances: Those that are used.
        per_epoch: The number of batches that hold as many utterances.
    """

    def __init__(
        self,
        corpus: _Path | Sequence[_Path],
        *,
        sample_rate: int = 16_000,
        batch_seconds: float = 60,
        weight: Sequence[float] | None = None,
        vocabulary: Vocabulary | None = None,
        normalizer: Normalizer | None = None,
        speeds: Sequence[float] = (1.0,),
        num_shapes: int = 4,
        max_seconds: float = 40,
        seed: int = 0,
    ) -> None:
        check_rate(sample_rate, "sample_rate")
        checks.between("batch_seconds", batch_seconds, 0, 100_000, open_low=True)
        checks.between("max_seconds", max_seconds, 0, 600, open_low=True)
        checks.between("speeds", speeds, 0.5, 2)
        checks.count("the number of speeds", np.size(speeds) * np.ndim(speeds))
        checks.count("num_shapes", num_shapes)
        checks.count("seed", seed, 0)
        checks.instance("vocabulary", vocabulary, (Vocabulary, type(None)))
        checks.instance("normalizer", normalizer, (Normalizer, type(None)))
        mixture, problems = Mixture.of(corpus, weight), Problems(None)
        self.utterances, num_samples, _ = measure(
            mixture.read(),
            sample_rate=sample_rate,
            max_seconds=max_seconds,
            problems=problems,
            progress=no_progress,
            exact=False,
        )
        if not self.utterances:
            raise CorpusError(f"No utterance of {mixture} can be trained on: see the warnings.")
        self.normalizer = normalizer or Normalizer()
        texts = (self.normalizer(each.text or "") for each in self.utterances)
        self.vocabulary = vocabulary or Vocabulary.from_texts(texts)
        dataset = Dataset(
            self.utterances,
            num_samples,
            sample_rate=sample_rate,
            leave_out=problems.unreadable,
            front_end=None,
            cache=None,
            speeds=speeds,
        )
        self._batches = Batches(
            dataset,
            seconds=batch_seconds,
            num_shapes=num_shapes,
            seed=seed,
            shares=mixture.shares(self.utterances),
        )
        self.per_epoch = self._batches.per_epoch
        counts = (len(self._labels(index)) + 1 for index in range(len(self.utterances)))
        self._widths = self._batches.most_labels(np.fromiter(counts, int))

    def __iter__(self) -> Iterator[Batch]:
        load = partial(self._batches.load_labelled, labels_of=self._labels, widths=self._widths)
        return self._batches.loaded_by(load)

    def _labels(self, index: int, inputs: object = None) -> np.ndarray:
        utterance = self.utterances[index]
        try:
            ids = self.vocabulary.tokenize(self.normalizer(utterance.text or ""))
        except UnknownCharacterError as error:
            raise CorpusError(f"In {utterance.id}: {error}") from error
        return np.array(ids, np.int32)
