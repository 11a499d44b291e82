"""The transcriber of an `AttentionNetwork`. `chunked.py` has its stages."""

from sonant.decode.ngram import LanguageModel
from sonant.decode.words import FrameTiming
from sonant.errors import UsageError
from sonant.generation.attention import AttentionSearch
from sonant.kernels.matmul import Precision
from sonant.models.family import Head, require_part
from sonant.recognition.batcher import LOOKAHEAD_BATCHES
from sonant.recognition.chunked import ChunkTranscriber
from sonant.recognition.encoder import Encoder
from sonant.store import StoredModel


def attention_transcriber(
    model: StoredModel,
    *,
    head: Head,
    precision: Precision,
    batch_seconds: float | None,
    lm: LanguageModel | None,
) -> ChunkTranscriber:
    if lm is not None:
        raise UsageError("--lm cannot be honoured: this model decodes only greedily.")
    require_part(model.network, "decode", 'The head "attention"')
    encoder = Encoder(model.network, batch_seconds, precision)
    network = encoder.network
    frame_seconds = network.window.stride / network.config.sample_rate
    return ChunkTranscriber(
        model,
        encode=encoder,
        search=AttentionSearch(network, model.vocabulary.blank, frame_seconds),
        timing=FrameTiming(frame_seconds, head.word_edges),
        languages=head.languages,
        lookahead=LOOKAHEAD_BATCHES * encoder.batch_samples,
    )
