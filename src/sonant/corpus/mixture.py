"""Several corpora that are trained on together, each with a weight."""

import math
import numbers
import os
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int
from msgspec.structs import replace

from sonant.corpus.reading import read_transcribed
from sonant.errors import CorpusError, UsageError
from sonant.records import Utterance

_Path = str | os.PathLike[str]


class Share(NamedTuple):
    """The indices of one corpus's utterances, and the share of all draws that it gets."""

    indices: Int[np.ndarray, " utterances"]
    share: float


class Mixture(NamedTuple):
    """One corpus or several. Without `weights`, an epoch has each utterance once."""

    corpora: tuple[_Path, ...]
    weights: tuple[float, ...] | None = None

    @classmethod
    def of(cls, corpus: _Path | Sequence[_Path], weight: Sequence[float] | None = None) -> Self:
        """From the arguments of these names."""
        corpora = tuple(corpus) if isinstance(corpus, list | tuple) else (corpus,)
        if not corpora or not all(isinstance(each, str | os.PathLike) for each in corpora):
            raise UsageError(f"corpus must be a path, or a list of paths, not {corpus!r:.100}.")
        if len({os.path.realpath(each) for each in corpora}) < len(corpora):
            raise UsageError("A corpus is given twice. To draw more from it, give --weight.")
        if weight is None:
            return cls(corpora)
        weights = np.array(weight, object).ravel().tolist()
        if len(weights) != len(corpora):
            raise UsageError(
                f"Give one --weight for each corpus, in their order: there are {len(corpora)} "
                f"of those, and {len(weights)} of these."
            )
        for each in weights:
            if not isinstance(each, numbers.Real) or not 0 < float(each) < math.inf:
                raise UsageError(f"--weight must be a number above 0, not {each!r}.")
        return cls(corpora, tuple(map(float, weights)) if len(corpora) > 1 else None)

    def __str__(self) -> str:
        return " and ".join(os.fspath(each) for each in self.corpora)

    def read(self) -> list[Utterance]:
        """Their training utterances. Of several corpora, an id starts with its corpus's number."""
        if len(self.corpora) == 1:
            return read_transcribed(self.corpora[0], "train")
        return [
            replace(each, id=f"{number}:{each.id}")
            for number, corpus in enumerate(self.corpora, 1)
            for each in read_transcribed(corpus, "train")
        ]

    def source_of(self, utterance: Utterance) -> int:
        """The index of the corpus that an utterance of `read` is from."""
        return int(utterance.id.partition(":")[0]) - 1 if len(self.corpora) > 1 else 0

    def shares(self, utterances: Sequence[Utterance]) -> list[Share]:
        """Those of each corpus among some of the utterances, or none if there are no weights."""
        if self.weights is None:
            return []
        sources, shares = np.fromiter(map(self.source_of, utterances), int), []
        for source, (corpus, weight) in enumerate(zip(self.corpora, self.weights, strict=True)):
            if not len(indices := np.flatnonzero(sources == source)):
                raise CorpusError(
                    f"No utterance of {corpus} is left to train on: each is held out, or named in "
                    "a warning. Give --valid, or leave that corpus out."
                )
            shares.append(Share(indices, weight / sum(self.weights)))
        return shares
