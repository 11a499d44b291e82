from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
import torch
import transformers

from sonant.core import Seq
from sonant.decode.options import DecodeOptions
from sonant.errors import ModelError
from sonant.generation.greedy import greedy_search, token_loop
from sonant.generation.transducer import TransducerSearch
from sonant.kernels.matmul import PackedWeights
from sonant.nn.inference import beats_xla, for_inference
from sonant.store import load_model
from sonant.text import Normalizer, Vocabulary

STORED = Path(__file__).parents[1] / "store"
SCRIPTS = Vocabulary(("_", " a", "b", " д", "а", "."))
ALL = np.ones(len(SCRIPTS), bool)
TDT = {"durations": (0, 1, 3), "max_symbols": 3}
RNNT = {"max_symbols": 3}


def rows_of(hypothesis):
    """The token, start and end of each."""
    return np.transpose(hypothesis.spikes[:3]).tolist()


def with_joint_bias(transducer, bias):
    return eqx.tree_at(lambda each: each.joint.bias, transducer, np.float32(bias))


@pytest.mark.parametrize("head", ["TDT", "RNNT"])
def test_tokens_frames_and_scores_are_those_of_transformers(head):
    folder = STORED / f"parakeet-{head.lower()}"
    theirs = getattr(transformers, f"ParakeetFor{head}").from_pretrained(folder)
    blank, size = theirs.config.blank_token_id, theirs.config.vocab_size
    network, vocabulary, normalizer = load_model(folder)
    # Frames that vary more than a random encoder's, of which every third calls for a blank. They
    # keep TDT from the cap on symbols, since Transformers has none for it, and would never go on.
    frames = np.random.default_rng(2).normal(0, 2, (25, network.transducer.embedding.shape[1]))
    frames[::3] = 20 * network.transducer.joint.weight[:, blank]
    frames, logits = frames.astype(np.float32), []
    theirs.encoder_projector.register_forward_hook(lambda *_: torch.from_numpy(frames)[None])
    theirs.joint.register_forward_hook(lambda *call: logits.append(call[2].ravel()[:size]))
    features = torch.zeros(1, 8 * len(frames), theirs.config.encoder_config.num_mel_bins)
    with torch.no_grad():
        expected = theirs.generate(
            input_features=features,
            max_new_tokens=500,
            decoder_start_token_id=blank,
            suppress_tokens=list(range(size, theirs.joint.head.out_features)) or None,
        )
    tokens, durations = expected.sequences[0, 1:].numpy(), expected.durations[0].numpy()
    log_probs = torch.stack(logits).log_softmax(1).max(1).values.numpy()
    starts, kept = durations.cumsum()[:-1], tokens != blank
    ends = (starts + durations[1:].clip(1)).clip(max=len(frames))

    search = TransducerSearch(network.transducer, vocabulary, normalizer)
    ((found,),) = search([frames], DecodeOptions())
    assert len(set(tokens[kept])) > 2 and not kept.all()
    assert rows_of(found) == np.transpose([tokens, starts, ends])[kept].tolist()
    np.testing.assert_allclose(found.spikes.peaks, log_probs[kept], atol=1e-4)
    assert found.score == pytest.approx(log_probs.sum(), abs=1e-3)


@pytest.mark.parametrize("kind", [TDT, RNNT])
def test_each_row_equals_itself_alone_whatever_its_padding(transducer_of, chunks_of, kind):
    transducer, chunks = transducer_of(len(SCRIPTS), **kind), chunks_of([9, 0, 30, 1, 17, 29])
    alone = [greedy_search(transducer, [chunk], ALL)[0] for chunk in chunks]
    assert len({token for each in alone for token in each.spikes.tokens}) > 2

    # More chunks than one batch holds, in another order.
    together = greedy_search(transducer, chunks[::-1] * 3, ALL)
    for ours, expected in zip(together, alone[::-1] * 3, strict=True):
        assert rows_of(ours) == rows_of(expected)
        assert ours.score == pytest.approx(expected.score, abs=1e-4)

    values = np.full((len(chunks), 33, 8), np.nan, np.float32)
    for row, chunk in enumerate(chunks):
        values[row, : len(chunk)] = chunk
    padded = Seq.from_lengths(values, [len(chunk) for chunk in chunks])
    steps = jax.device_get(jax.jit(token_loop)(transducer, padded, ALL))
    for tokens, log_probs, expected in zip(steps.tokens.T, steps.log_probs.T, alone, strict=True):
        assert tokens[tokens != 0].tolist() == expected.spikes.tokens.tolist()
        assert log_probs.sum() == pytest.approx(expected.score, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "bias", "starts"),
    [
        (RNNT, [], [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]),
        (TDT, [99, 0, 0], [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]),
        (TDT, [0, 0, 99], [0, 3]),
        (TDT | {"max_symbols": 1}, [0, 0, 99], [0, 3]),
    ],
)
def test_the_cap_on_symbols_advances_once(transducer_of, chunks_of, kind, bias, starts):
    endless = with_joint_bias(transducer_of(len(SCRIPTS), **kind), [0, 99, 0, 0, 0, 0, *bias])
    (found,) = greedy_search(endless, chunks_of([4]), ALL)
    assert found.spikes.starts.tolist() == starts
    assert found.spikes.ends[-1] == 4


def test_a_blank_of_no_duration_advances(transducer_of, chunks_of):
    silent = with_joint_bias(transducer_of(len(SCRIPTS), **TDT), [99, 0, 0, 0, 0, 0, 99, 0, 0])
    assert rows_of(greedy_search(silent, chunks_of([4]), ALL)[0]) == []


def test_a_chunk_past_the_shortest_bucket_is_decoded_to_its_end(transducer_of, chunks_of):
    steady = with_joint_bias(transducer_of(len(SCRIPTS), **TDT), [0, 99, 0, 0, 0, 0, 0, 99, 0])
    found = greedy_search(steady, chunks_of([3, 600]), ALL)
    assert [len(each.spikes.tokens) for each in found] == [3, 600]


@pytest.mark.skipif(not beats_xla(), reason="the kernels do not run here")
def test_the_native_matmul_gives_the_same_tokens(transducer_of, chunks_of):
    transducer, chunks = transducer_of(len(SCRIPTS), **TDT), chunks_of([30, 12])
    packed = for_inference(transducer)
    assert all(isinstance(cell.weight, PackedWeights) for cell in packed.cells)
    found, expected = (greedy_search(each, chunks, ALL) for each in (packed, transducer))
    assert list(map(rows_of, found)) == list(map(rows_of, expected))


@pytest.mark.skipif(not beats_xla(), reason="the kernels do not run here")
def test_a_large_prediction_network_is_quantised(transducer_of):
    transducer = transducer_of(4, size=96)
    packed = for_inference(transducer, "int8")
    assert all(cell.weight.is_quantized for cell in packed.cells)

    @jax.jit
    def predict(network):
        state, mask = network.init_state(3), np.array([True, False, True])
        for tokens in ([0, 0, 0], [1, 2, 3]):
            state = network.predict(np.array(tokens), state, mask=mask)
        return state.output

    np.testing.assert_allclose(predict(packed), predict(transducer), atol=0.02)
    assert not predict(packed)[1].any()


@pytest.mark.parametrize("beam", [None, 4])
def test_a_language_keeps_to_its_script(transducer_of, chunks_of, beam):
    def letters(language):
        found = search(chunks_of([30, 30]), DecodeOptions(beam=beam, language=language))
        return set("".join(SCRIPTS.decode(each.spikes.tokens.tolist()) for (each,) in found))

    search = TransducerSearch(transducer_of(len(SCRIPTS), **TDT), SCRIPTS, Normalizer())
    latin, cyrillic = set("ab"), set("да")
    assert letters(None) & latin and letters(None) & cyrillic
    assert letters("de") & latin and not letters("de") & cyrillic
    assert letters("uk") & cyrillic and not letters("uk") & latin


@pytest.mark.parametrize("beam", [None, 4])
@pytest.mark.parametrize("broken", ["frames", "tokens", "durations"])
def test_outputs_that_are_not_finite_are_refused(transducer_of, chunks_of, broken, beam):
    (chunk,), bias = chunks_of([5]), np.zeros(9)
    {"frames": chunk[4], "tokens": bias[:6], "durations": bias[6:]}[broken][1] = np.nan
    transducer = with_joint_bias(transducer_of(len(SCRIPTS), **TDT), bias)
    with pytest.raises(ModelError, match="not finite"):
        TransducerSearch(transducer, SCRIPTS, Normalizer())([chunk], DecodeOptions(beam=beam))
