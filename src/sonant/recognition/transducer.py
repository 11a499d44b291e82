"""The transcriber of an RNN-T or TDT head. `chunked.py` has its stages."""

from typing import cast

from sonant.decode.ngram import LanguageModel
from sonant.decode.options import DecodeOptions
from sonant.decode.words import FrameTiming
from sonant.generation.transducer import DEFAULT_LM_WEIGHT, TransducerSearch
from sonant.kernels.matmul import Precision
from sonant.models.family import Head, TransducerNetwork
from sonant.recognition.chunked import ChunkTranscriber, EncodedChunks
from sonant.recognition.encoder import Encoder
from sonant.recognition.transcriber import Tunable
from sonant.store import StoredModel

# A step of the token loop reads all its weights, so it costs about as much for one chunk as for the
# dozen or more that this much audio has.
_LOOKAHEAD_SECONDS, _LOOKAHEAD_BATCHES = 320, 8


class TransducerTranscriber(ChunkTranscriber, Tunable):
    """A transducer's frames cannot be merged as CTC's can, so long audio is cut at pauses."""

    def __init__(
        self,
        model: StoredModel,
        *,
        head: Head,
        precision: Precision,
        batch_seconds: float | None,
        lm: LanguageModel | None,
    ) -> None:
        encoder = Encoder(model.network, batch_seconds, precision)
        network = cast(TransducerNetwork, encoder.network)
        rate = network.config.sample_rate
        super().__init__(
            model,
            encode=encoder,
            search=TransducerSearch(network.transducer, model.vocabulary, model.normalizer, lm),
            timing=FrameTiming(network.window.stride / rate, head.word_edges),
            languages=head.languages,
            lookahead=max(_LOOKAHEAD_SECONDS * rate, _LOOKAHEAD_BATCHES * encoder.batch_samples),
        )
        self.has_lm = lm is not None

    def default_lm_weight(self, encoded: EncodedChunks, options: DecodeOptions) -> float:
        return DEFAULT_LM_WEIGHT
