"""flashlight-text's lexicon decoder with KenLM, tuned for its words and then for its speed."""

import functools
import itertools
import math

import numpy as np
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary

from sonant.text import UnknownCharacterError

START = {"lm_weight": 1.5, "word_score": 0, "unk_score": -math.inf, "sil_score": 0}
START |= {"log_add": False, "beam_size_token": 20, "beam_threshold": 25}
CHOICES = {
    "lm_weight": (0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5),
    "word_score": (-4, -3, -2, -1, 0, 1, 2, 3, 4),
    "unk_score": (-math.inf, -10, -5, 0),
    "sil_score": (-2, -1, 0, 1),
    "log_add": (False, True),
}
CHEAPEST_FIRST = {"beam_size_token": (3, 5, 10, 20, 50), "beam_threshold": (10, 15, 20, 25, 50)}


class Peer:
    def __init__(self, vocabulary, lm):
        self.vocabulary = vocabulary
        self.space = vocabulary.tokens.index(vocabulary.delimiter)
        self.lm = KenLM(str(lm.path), Dictionary(list(lm.words)))
        self.trie = flashlight.Trie(len(vocabulary), self.space)
        for id, word in list(enumerate(lm.words))[3:]:
            try:
                spelling = [*vocabulary.encode(word), self.space]
            except UnknownCharacterError:
                continue
            self.trie.insert(spelling, id, self.lm.score(self.lm.start(False), id)[1])
        self.trie.smear(flashlight.SmearingMode.MAX)
        # It needs a space after the last word, which a model may not write.
        self.last_frame = np.full((1, len(vocabulary)), -30, np.float32)
        self.last_frame[0, [self.space, vocabulary.blank]] = 0

    def decoder(self, beam, **settings):
        """A function from log-probabilities to text."""
        ctc = flashlight.CriterionType.CTC
        options = flashlight.LexiconDecoderOptions(beam_size=beam, criterion_type=ctc, **settings)
        search = flashlight.LexiconDecoder(
            options, self.trie, self.lm, self.space, self.vocabulary.blank, 0, [], False
        )

        def decode(log_probs):
            frames = np.concatenate([log_probs, self.last_frame])
            best = search.decode(frames.ctypes.data, *frames.shape)[0]
            # Its tokens spell what it calls <unk> too.
            path = (token for token in best.tokens if token >= 0)
            return self.vocabulary.decode(token for token, _ in itertools.groupby(path))

        return decode

    def tune(self, beam, wer_of):
        """Two rounds of trying each setting in turn, then the most pruning that costs nothing."""
        wer = functools.cache(lambda **settings: wer_of(self.decoder(beam, **settings)))
        settings = START
        for name, values in [*CHOICES.items(), *CHOICES.items(), *CHEAPEST_FIRST.items()]:
            tried = [settings] * (name in CHOICES) + [settings | {name: v} for v in values]
            settings = min(tried, key=lambda each: wer(**each))
        return settings
