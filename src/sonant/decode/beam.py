"""CTC prefix beam search, with an n-gram language model and hotwords.

score(text) = ln P(text | audio) + lm_weight ln P(text) + word_bonus words + hotword bonuses
"""

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float32

from sonant.decode import beam_native, beam_python, library
from sonant.decode.greedy import GreedySearch, Hypothesis, TimedTokens, check_finite
from sonant.decode.hotwords import hotword_automaton
from sonant.decode.lexicon import Alphabet, Lexicon, Symbols
from sonant.decode.lm_weight import DerivedWeightSearch, State, derive_lm_weight
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import MAX_BEAM, DecodeOptions, LMWeights, check_number
from sonant.errors import UsageError
from sonant.text import Normalizer, Vocabulary

DEFAULT_BEAM = 100
DEFAULT_WORD_BONUS = -1.0

# A prefix this far behind the best hardly ever wins. The margin is widened by what the language
# model's look-ahead may misjudge, and by the credit of a hotword that may yet fail to match.
_MARGIN, _MARGIN_PER_WEIGHT = 8.0, 2.0
_PLAIN_MARGIN = 14.0  # Without a language model, room for runners-up costs little.
_HOTWORD_BONUS_PER_CHARACTER = 1.5
_MAX_HOTWORD_BONUS = 12.0


class BeamSearch:
    """The settings of a search. It never changes, so utterances and threads can share it.

    The words of `lm` and `hotwords` are matched through the model's `normalizer`, and words that
    `lm` lacks remain possible. The other arguments are those of `DecodeOptions` and `LMWeights`.

    Raises:
        UsageError: A number is out of range, or the model cannot write a hotword.
        LanguageModelError: The model can write no word of `lm`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        normalizer: Normalizer,
        *,
        lm: LanguageModel | None = None,
        beam: int | None = None,
        hotwords: Sequence[str] = (),
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        unknown_penalty: float | None = None,
    ) -> None:
        weights = LMWeights(lm_weight, word_bonus, unknown_penalty)
        options = DecodeOptions(beam=beam, hotwords=hotwords, weights=weights)
        if not isinstance(lm, LanguageModel | None):
            raise UsageError(f"lm takes a LanguageModel, not {lm!r}. Pass LanguageModel(path).")
        self.vocabulary, self.normalizer = vocabulary, normalizer
        self._engine = beam_native if library.native() else beam_python
        self._alphabet = Alphabet(vocabulary, normalizer, lm)
        self._plain_lexicon = None if lm is None else Lexicon(lm, self._alphabet)
        # One for each penalty, since the native search builds a trie for each.
        self._penalized = self._plain_lexicon and functools.cache(self._plain_lexicon.penalized)
        self._configure(options)

    def with_options(self, options: DecodeOptions) -> Self:
        """The same search with other options, without preparing the language model again."""
        other = copy.copy(self)
        other._configure(options)
        return other

    def start(self) -> "Search":
        """Begin an utterance or a stream."""
        if (weight := self.options.weights.lm_weight if self._lexicon else 0.0) is not None:
            return Search(self._start(weight), len(self.vocabulary))
        state = DerivedWeightSearch(self.vocabulary, start=self._start, derive=self._derive)
        return Search(state, len(self.vocabulary))

    def lm_weight_for(self, log_probs: Float32[np.ndarray, "frames tokens"]) -> float:
        """The weight that an utterance gets where none is given."""
        greedy = GreedySearch(self.vocabulary)
        greedy.push(log_probs)
        return self._derive(greedy.hypotheses()[0].spikes)

    def _configure(self, options: DecodeOptions) -> None:
        self.options, self._penalty = options, options.weights.unknown_penalty or 0.0
        self._hotwords = [self._alphabet.spell_hotword(hotword) for hotword in options.hotwords]
        self._lexicon = self._penalized(self._penalty) if self._penalized else None
        self._starts: dict[float, Callable[[], State]] = {}
        self._lock = threading.Lock()

    def _derive(self, greedy: TimedTokens) -> float:
        if self._plain_lexicon is None:
            return 0.0
        return derive_lm_weight(greedy, alphabet=self._alphabet, lexicon=self._plain_lexicon)

    def _start(self, lm_weight: float) -> State:
        with self._lock:  # A weight is prepared on first use, since most runs need only some.
            if lm_weight not in self._starts:
                self._starts[lm_weight] = self._prepare(lm_weight)
        return self._starts[lm_weight]()

    def _prepare(self, lm_weight: float) -> Callable[[], State]:
        given = self.options.weights
        if (word_bonus := given.word_bonus) is None:
            # Where the language model hardly counts, a full bonus would only join and drop words.
            word_bonus = -lm_weight if given.lm_weight is None else DEFAULT_WORD_BONUS
        margin = _MARGIN + _MARGIN_PER_WEIGHT * lm_weight if self._lexicon else _PLAIN_MARGIN
        bonuses = {each: self._hotword_bonus(each, lm_weight) for each in self._hotwords}
        margin += min(max(bonuses.values(), default=0), _MAX_HOTWORD_BONUS)
        scorer = self._engine.Scorer(
            self._lexicon, lm_weight, word_bonus, hotword_automaton(bonuses), self._alphabet.tokens
        )
        pruning = beam_python.Pruning(int(self.options.beam or DEFAULT_BEAM), float(margin))
        return functools.partial(self._engine.Search, scorer, int(self.vocabulary.blank), pruning)

    def _hotword_bonus(self, hotword: Symbols, lm_weight: float) -> float:
        """A hotword that the language model lacks also gets back its penalty and spelling cost."""
        cost = self._lexicon.spelling_cost(hotword, self._penalty) if self._lexicon else 0
        bonus = min(_HOTWORD_BONUS_PER_CHARACTER * len(hotword), _MAX_HOTWORD_BONUS)
        return bonus + lm_weight * cost


class Search:
    """One utterance or stream being decoded, by one thread at a time."""

    def __init__(self, state: State | DerivedWeightSearch, num_tokens: int) -> None:
        self._state, self._num_tokens = state, num_tokens

    def push(self, log_probs: Float32[np.ndarray, "frames tokens"]) -> None:
        """Take the next frames. The result does not depend on how they are split."""
        log_probs = np.ascontiguousarray(log_probs, np.float32)
        if log_probs.shape[1:] != (self._num_tokens,):
            raise UsageError(
                f"push takes an array of shape (frames, {self._num_tokens}), not {log_probs.shape}."
            )
        check_finite(log_probs.max(axis=1))
        self._state.push(log_probs)

    def hypotheses(self, count: int = 1) -> list[Hypothesis]:
        """Up to `count` distinct texts, best first, scored as if the audio ended here.

        Each has the token times of its likeliest path. More frames may be pushed afterwards.
        """
        check_number("The number of texts", count, 1, MAX_BEAM, whole=True)
        return [
            Hypothesis(TimedTokens(*(rows[name].copy() for name in rows.dtype.names or ())), score)
            for rows, score in self._state.best(count)
        ]
