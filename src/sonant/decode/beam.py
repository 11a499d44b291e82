"""CTC prefix beam search, with an n-gram language model and hotwords.

score(text) = ln P(text | audio) + lm_weight ln P(text) + word_bonus words + hotword bonuses
"""

import copy
import functools
import numbers
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float32

from sonant.decode import beam_native, beam_python, library
from sonant.decode.greedy import GreedySearch, Hypothesis, TimedTokens
from sonant.decode.hotwords import hotword_automaton
from sonant.decode.lexicon import Alphabet, Lexicon, Symbols
from sonant.decode.lm_weight import DerivedWeightSearch, State, derive_lm_weight
from sonant.decode.ngram import LanguageModel
from sonant.errors import ModelError, UsageError
from sonant.text import Normalizer, Vocabulary

DEFAULT_BEAM = 100
DEFAULT_WORD_BONUS = -1.0

MAX_BEAM = 2_000
MAX_LM_WEIGHT = 10
MAX_WORD_BONUS = 20
MAX_UNKNOWN_PENALTY = 50
MAX_HOTWORDS = 10_000
MAX_HOTWORD_CHARACTERS = 200

# A prefix this far behind the best hardly ever wins. The margin is widened by what the language
# model's look-ahead may misjudge, and by what a hotword that fails late has been lent.
_MARGIN, _MARGIN_PER_WEIGHT = 8.0, 2.0
_PLAIN_MARGIN = 14.0  # Without a language model, room for runners-up costs little.
_HOTWORD_BONUS_PER_CHARACTER = 1.5
_MAX_HOTWORD_BONUS = 12.0


class BeamSearch:
    """The settings of a search. It never changes, so utterances and threads can share it.

    Args:
        vocabulary: The model's tokens.
        normalizer: The model's. The words of `lm` and `hotwords` are matched through it.
        beam: The most prefixes kept after each frame.
        lm: A model of words. Those that it lacks remain possible.
        lm_weight: What its log-probabilities are multiplied by. By default each utterance gets
            its own, which `lm_weight_for` tells.
        word_bonus: Added for each word, to offset what `lm` charges. Unused without one. By
            default it is -1 beside a given weight, and minus the weight beside a derived one.
        unknown_penalty: Taken from ln P(text) for each word that `lm` lacks.
        hotwords: Words or phrases to favour.

    Raises:
        UsageError: A number is out of range, or the model cannot write a hotword.
        LanguageModelError: The model can write no word of `lm`.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        normalizer: Normalizer,
        *,
        beam: int = DEFAULT_BEAM,
        lm: LanguageModel | None = None,
        lm_weight: float | None = None,
        word_bonus: float | None = None,
        unknown_penalty: float = 0.0,
        hotwords: Sequence[str] = (),
    ) -> None:
        _check_number("The beam", beam, 1, MAX_BEAM, whole=True)
        _check_hotwords(hotwords)
        if not isinstance(lm, LanguageModel | None):
            raise UsageError(f"lm takes a LanguageModel, not {lm!r}. Pass LanguageModel(path).")
        self._vocabulary, self._beam = vocabulary, int(beam)
        self._engine = beam_native if library.native() else beam_python
        self._alphabet = Alphabet(vocabulary, normalizer, lm)
        self._hotwords = [self._alphabet.spell_hotword(hotword) for hotword in hotwords]
        self._plain_lexicon = None if lm is None else Lexicon(lm, self._alphabet)
        # One for each penalty, since the native search builds a trie for each.
        self._penalized = self._plain_lexicon and functools.cache(self._plain_lexicon.penalized)
        self._set_weights(lm_weight, word_bonus, unknown_penalty)

    def reweighted(self, lm_weight: float, word_bonus: float, unknown_penalty: float = 0.0) -> Self:
        """The same search with other weights, without preparing the language model again."""
        other = copy.copy(self)
        other._set_weights(lm_weight, word_bonus, unknown_penalty)
        return other

    def start(self) -> "Search":
        """Begin an utterance or a stream."""
        if self._lm_weight is not None:
            return Search(self._start(self._lm_weight), len(self._vocabulary))
        state = DerivedWeightSearch(self._vocabulary, start=self._start, derive=self._derive)
        return Search(state, len(self._vocabulary))

    def lm_weight_for(self, log_probs: Float32[np.ndarray, "frames tokens"]) -> float:
        """The weight that an utterance gets where none is given."""
        greedy = GreedySearch(self._vocabulary)
        greedy.push(log_probs)
        return self._derive(greedy.hypotheses()[0].spikes)

    def _derive(self, greedy: TimedTokens) -> float:
        lexicon = self._plain_lexicon
        return (
            derive_lm_weight(greedy, alphabet=self._alphabet, lexicon=lexicon) if lexicon else 0.0
        )

    def _set_weights(
        self, lm_weight: float | None, word_bonus: float | None, unknown_penalty: float
    ) -> None:
        if lm_weight is not None:
            _check_number("The LM weight", lm_weight, 0, MAX_LM_WEIGHT)
            word_bonus = DEFAULT_WORD_BONUS if word_bonus is None else word_bonus
        if word_bonus is not None:
            _check_number("The word bonus", word_bonus, -MAX_WORD_BONUS, MAX_WORD_BONUS)
        _check_number("The unknown penalty", unknown_penalty, 0, MAX_UNKNOWN_PENALTY)
        self._lexicon = self._penalized(unknown_penalty) if self._penalized else None
        self._lm_weight = lm_weight if self._lexicon else 0.0
        self._word_bonus, self._unknown_penalty = word_bonus, unknown_penalty
        self._starts: dict[float, Callable[[], State]] = {}
        self._lock = threading.Lock()

    def _start(self, lm_weight: float) -> State:
        with self._lock:  # A weight is prepared on first use, since most runs need only some.
            if lm_weight not in self._starts:
                self._starts[lm_weight] = self._prepare(lm_weight)
        return self._starts[lm_weight]()

    def _prepare(self, lm_weight: float) -> Callable[[], State]:
        # Where the language model hardly counts, a full bonus would only join and drop words.
        word_bonus = -lm_weight if self._word_bonus is None else self._word_bonus
        unknown_penalty = self._unknown_penalty
        margin = _MARGIN + _MARGIN_PER_WEIGHT * lm_weight if self._lexicon else _PLAIN_MARGIN
        bonuses = {each: self._bonus(each, lm_weight, unknown_penalty) for each in self._hotwords}
        margin += min(max(bonuses.values(), default=0), _MAX_HOTWORD_BONUS)
        scorer = self._engine.Scorer(
            self._lexicon, lm_weight, word_bonus, hotword_automaton(bonuses), self._alphabet.tokens
        )
        pruning = beam_python.Pruning(self._beam, float(margin))
        return functools.partial(self._engine.Search, scorer, int(self._vocabulary.blank), pruning)

    def _bonus(self, hotword: Symbols, lm_weight: float, unknown_penalty: float) -> float:
        """A hotword that the language model lacks also gets back its penalty and spelling."""
        cost = self._lexicon.spelling_cost(hotword, unknown_penalty) if self._lexicon else 0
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
        if not np.isfinite(log_probs.max(axis=1)).all():
            raise ModelError("The model's output is not finite. Check its weights for NaN.")
        self._state.push(log_probs)

    def hypotheses(self, count: int = 1) -> list[Hypothesis]:
        """Up to `count` distinct texts, best first, scored as if the audio ended here.

        The spikes of each are those of its likeliest path. More frames may be pushed afterwards.
        """
        _check_number("The number of texts", count, 1, MAX_BEAM, whole=True)
        return [
            Hypothesis(
                TimedTokens(*(spikes[name].copy() for name in spikes.dtype.names or ())), score
            )
            for spikes, score in self._state.best(count)
        ]


def _check_number(name: str, value: float, low: int, high: int, *, whole: bool = False) -> None:
    kind, noun = (numbers.Integral, "a whole number") if whole else (numbers.Real, "a number")
    if not (issubclass(type(value), kind) and low <= value <= high):
        raise UsageError(f"{name} must be {noun} from {low} to {high:,}, not {value!r}.")


def _check_hotwords(hotwords: Sequence[str]) -> None:
    listed = isinstance(hotwords, Collection) and not isinstance(hotwords, str)
    if not (listed and all(isinstance(hotword, str) for hotword in hotwords)):
        raise UsageError('hotwords takes a list of words or phrases, such as ["Sonant"].')
    if len(hotwords) > MAX_HOTWORDS or any(len(h) > MAX_HOTWORD_CHARACTERS for h in hotwords):
        raise UsageError(
            f"There may be up to {MAX_HOTWORDS:,} hotwords, of up to {MAX_HOTWORD_CHARACTERS} "
            "characters each. For more text than that, build a language model with sonant lm."
        )
