"""Decoding a transducer's encoder outputs into timed tokens, greedily or by beam search.

A beam search scores a text as the CTC search does:

    ln P(text | audio) + lm_weight ln P(text) + word_bonus words + hotword bonuses
"""

import functools
from collections.abc import Sequence

import jax
import msgspec
import numpy as np
from jaxtyping import Bool, Float

from sonant.decode.greedy import Hypothesis, check_finite
from sonant.decode.hotwords import HotwordCase, hotword_automaton
from sonant.decode.lexicon import Alphabet, Lexicon, Symbols
from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions, LMWeights
from sonant.decode.scorer import Scorer
from sonant.errors import UsageError
from sonant.generation.beam import BeamSearch, Pruning
from sonant.generation.greedy import greedy_search
from sonant.nn.transducer import Transducer
from sonant.text import Normalizer, Vocabulary

# These were chosen with parakeet-tdt-0.6b-v3 on development sets.
DEFAULT_BEAM = 8
DEFAULT_LM_WEIGHT = 0.1
# A transducer skips words cheaply, so the default bonus pays back what a word costs on average.
WORD_BONUS_PER_WEIGHT = 6.0
_HOTWORD_BONUS_PER_CHARACTER, _MAX_HOTWORD_BONUS = 1.0, 8.0
_MARGIN, _MARGIN_PER_WEIGHT, _REACH_PER_WEIGHT = 3.0, 2.0, 8.0

_KEPT_SEARCHES = 8


class TransducerSearch:
    """Searches as the options of each call ask. Threads can share it."""

    def __init__(
        self,
        transducer: Transducer,
        vocabulary: Vocabulary,
        normalizer: Normalizer,
        lm: LanguageModel | None = None,
    ) -> None:
        self._transducer, self._vocabulary, self._lm = jax.device_put(transducer), vocabulary, lm
        # The model chooses its own capitals and punctuation, so words are matched without them.
        self._normalizer = msgspec.structs.replace(
            normalizer, case="lower", remove_punctuation=True
        )
        self._allowed = functools.cache(self._find_allowed)
        self._beam_search = functools.lru_cache(_KEPT_SEARCHES)(self._make_beam_search)

    def prepare(self, options: DecodeOptions) -> None:
        """Do the work that these options need once, and refuse any that cannot be honoured."""
        self([], options)

    def __call__(
        self, encoded: Sequence[Float[np.ndarray, "frames size"]], options: DecodeOptions
    ) -> list[list[Hypothesis]]:
        """Up to `n_best` distinct texts for each chunk, best first.

        Raises:
            UsageError: The model cannot write a hotword.
            LanguageModelError: It can write no word of the language model.
            ModelError: The frames, or the transducer's outputs, are not finite.
        """
        for chunk in encoded:
            check_finite(chunk)
        if self._lm or options.hotwords or (options.wants_beam and options.beam != 1):
            return self._beam_search(options)(encoded)
        allowed = self._allowed(options.language)
        return [[each] for each in greedy_search(self._transducer, encoded, allowed)]

    @functools.cached_property
    def _alphabet(self) -> Alphabet:
        return Alphabet(self._vocabulary, self._normalizer, self._lm)

    @functools.cached_property
    def _lexicon(self) -> Lexicon | None:
        return None if self._lm is None else Lexicon(self._lm, self._alphabet)

    def _find_allowed(self, language: str | None) -> Bool[np.ndarray, " tokens"]:
        if language is None:
            return np.ones(len(self._vocabulary), bool)
        return np.array(self._vocabulary.script_mask(language))

    def _make_beam_search(self, options: DecodeOptions) -> BeamSearch:
        weight, word_bonus, penalty = self._weights(options.weights)
        lexicon = self._lexicon and self._lexicon.penalized(penalty)
        bonuses, largest_refund = dict[Symbols, float](), 0.0
        for hotword in self._spell_hotwords(options):
            bonus = min(_HOTWORD_BONUS_PER_CHARACTER * len(hotword), _MAX_HOTWORD_BONUS)
            for form in self._forms(hotword):
                # One that the language model lacks gets back its penalty and spelling cost.
                refund = weight * lexicon.spelling_cost(form, penalty) if lexicon else 0
                bonuses[form], largest_refund = bonus + refund, max(refund, largest_refund)
        # A refund comes letter by letter, after the penalty.
        margin = _MARGIN + _MARGIN_PER_WEIGHT * weight + min(largest_refund, _MAX_HOTWORD_BONUS)
        matches = hotword_automaton(bonuses)
        return BeamSearch(
            transducer=self._transducer,
            vocabulary=self._vocabulary,
            scorer=Scorer(lexicon, weight, word_bonus, matches, self._alphabet.tokens),
            recase=HotwordCase(options.hotwords, self._vocabulary),
            allowed=self._allowed(options.language),
            pruning=Pruning(
                beam=int(options.beam or max(DEFAULT_BEAM, options.n_best)),
                n_best=options.n_best,
                margin=margin,
                reach=max(bonuses.values(), default=0) + _REACH_PER_WEIGHT * weight,
            ),
        )

    def _weights(self, given: LMWeights) -> tuple[float, float, float]:
        if self._lm is None:
            return 0, 0, 0
        weight = DEFAULT_LM_WEIGHT if given.lm_weight is None else given.lm_weight
        bonus = WORD_BONUS_PER_WEIGHT * weight if given.word_bonus is None else given.word_bonus
        return weight, bonus, given.unknown_penalty or 0

    def _forms(self, hotword: Symbols) -> list[Symbols]:
        """A hotword and its English possessive, which the bonus would otherwise cut short."""
        can_write = self._alphabet.symbols.keys() >= {"'", "s"}
        return [hotword, hotword + self._alphabet.spell("'s")] if can_write else [hotword]

    def _spell_hotwords(self, options: DecodeOptions) -> list[Symbols]:
        allowed = self._allowed(options.language)
        written = {s for id in np.flatnonzero(allowed) for s in self._alphabet.tokens[id]}
        spelled = [self._alphabet.spell_hotword(hotword) for hotword in options.hotwords]
        for hotword, symbols in zip(options.hotwords, spelled, strict=True):
            if options.language and not written.issuperset(symbols):
                raise UsageError(
                    f"The hotword {hotword!r} is not in the script that --language "
                    f"{options.language} keeps to. Spell it in that script, or give no language."
                )
        return spelled
