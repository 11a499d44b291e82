"""`sonant.train` with the recipe `adapt`, on tiny random models that Transformers saved."""

import json
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import sonant
from sonant import nn
from sonant.errors import CorpusError, SonantWarning, UsageError
from sonant.records import no_progress
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import Sources
from sonant.runs.train import prepare
from sonant.store import load_model

STORED = Path(__file__).parents[1] / "store"
CLIPS = sonant.read_corpus(Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl")
SMALL = {
    "data.num_shapes": 1,
    "data.speeds": [1.0],
    "data.batch_seconds": 12,
    "data.valid_share": 0,
    "adapt.rank": 2,
    "optimizer.learning_rate": 1e-2,
}
ONE = 1, 1, 1

pytestmark = pytest.mark.xdist_group("adapting")


def write_corpus(folder, texts=None, **fields):
    texts = texts or [each.text for each in CLIPS[:8]]
    rows = [
        {"id": each.id, "audio": str(each.audio), "text": text, **fields}
        for each, text in zip(CLIPS, texts, strict=False)
    ]
    (path := folder / "corpus.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def adapt(folder, init, settings={}, name="run", **options):  # noqa: B006
    corpus = folder / "corpus.jsonl" if (folder / "corpus.jsonl").exists() else write_corpus(folder)
    options = {"steps": 4, "mesh": ONE, "settings": SMALL | settings} | options
    return sonant.train(corpus, folder / name, init=STORED / init, **options)


def prepared(folder, init, texts=None, settings={}, **fields):  # noqa: B006
    settings = SMALL | {"adapt.restyle": False} | settings
    sources = Sources(write_corpus(folder, texts, **fields), None, STORED / init, None, settings)
    with RunFolder(folder / "run") as run:
        return prepare(sources, run, no_progress)


def losses(run):
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    return adapt(folder, "parakeet-tdt").model.parent


def test_a_run_stores_only_adapters_and_transformers_computes_the_same_from_its_export(
    run, tmp_path
):
    names = safetensors.numpy.load_file(run / "model" / "model.safetensors")
    assert names and all(map(nn.is_adapter, names))
    samples = sonant.read_audio(CLIPS[0].audio, 16_000)

    def their_frames(folder):
        model = transformers.AutoModelForTDT.from_pretrained(folder).eval()
        inputs = transformers.AutoProcessor.from_pretrained(folder)(samples, sampling_rate=16_000)
        with torch.no_grad():
            return model.encoder_projector(model.encoder(**inputs).last_hidden_state)[0].numpy()

    base, merged = map(their_frames, (STORED / "parakeet-tdt", sonant.export(run, tmp_path / "x")))
    ours = jax.jit(lambda f, x: f(x))(load_model(run).network, nn.Seq.from_lengths(samples[None]))
    np.testing.assert_allclose(ours.values[ours.mask], merged[: ours.mask.sum()], atol=2e-3)
    assert np.abs(merged - base).max() > 0.02


def test_an_interrupted_run_resumes_bit_for_bit(run, tmp_path):
    def interrupt(stage, done, total):
        if stage.startswith("Training") and done == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.warns(SonantWarning, match="Stopped and saved"), pytest.raises(KeyboardInterrupt):
        adapt(tmp_path, "parakeet-tdt", progress=interrupt)
    shutil.rmtree(tmp_path / "run" / "cache")
    resumed = adapt(tmp_path, "parakeet-tdt")
    assert resumed.resumed_from == 2 and losses(tmp_path / "run") == losses(run)
    first, second = (each / "model.safetensors" for each in (run / "model", resumed.model))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("init", ["parakeet-tdt", "parakeet-rnnt", "parakeet-ctc", "whisper"])
def test_the_first_losses_agree_across_layouts(tmp_path, init):
    layouts = [{}, {"mesh": (2, 2, 1)}, {"mesh": (1, 1, 2)}, {"accumulate": 2}]
    layouts += [{"pack": True}] * (init != "whisper")
    settings = {"data.batch_seconds": 60} if init == "whisper" else {}
    found = [
        losses(adapt(tmp_path, init, settings, str(number), **layout).model.parent)
        for number, layout in enumerate(layouts)
    ]
    np.testing.assert_allclose(found[1:], [found[0]] * len(found[1:]), rtol=2e-3)
    assert len(set(found[0])) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("init", "settings"),
    [
        ("parakeet-tdt", {"adapt.decoder": True}),
        ("parakeet-tdt", {"adapt.new_head": True}),
        ("parakeet-tdt", {"adapt.rank": 0, "data.cache": False}),
        ("parakeet-ctc", {"matmul_precision": "bfloat16"}),
        ("whisper", {"adapt.decoder": True}),
        ("whisper", {"adapt.rank": 0, "data.cache": False}),
        ("format-1", {}),
        ("format-1-streaming", {}),
        ("format-1-wav2vec2", {}),
    ],
)
def test_each_family_learns_and_its_stored_model_is_the_trained_one(
    tmp_path, monkeypatch, init, settings
):
    """Merged, the stored model gives what the last step's model gives with its adapters apart."""
    steps, log = [], sonant.runs.logger.Logger.log
    monkeypatch.setattr(
        "sonant.runs.logger.Logger.log", lambda self, step: (steps.append(step), log(self, step))
    )
    settings = {"adapt.frozen_share": 0, "adapt.new_head_frozen_share": 0} | settings
    settings |= {"data.batch_seconds": 60, "model.dropout": 0.0, "adapt.time_mask_rate": 0.0}
    result = adapt(
        tmp_path, init, settings | {"adapt.precision": "float32"}, recipe="adapt", steps=12
    )
    found = losses(result.model.parent)
    assert min(found[-3:]) < found[0]
    samples = sonant.read_audio(CLIPS[0].audio, 16_000)
    size = getattr(steps[-1].model, "window_samples", len(samples))
    x = nn.Seq.from_lengths(np.pad(samples, (0, size - len(samples)))[None])
    stored, trained = (
        jax.jit(lambda f, x: f(x))(each, x).values
        for each in (load_model(result.model).network, steps[-1].model)
    )
    np.testing.assert_allclose(stored, trained, atol=1e-3 * np.abs(trained).max())
    assert sonant.load(result.model, vad=False).transcribe(CLIPS[0].audio).duration > 2


def test_whispers_labels_are_those_of_transformers(tmp_path):
    texts = ["Der Bär, the end.", "東京"]
    job = prepared(tmp_path, "whisper", texts, language="English")
    tokenizer = transformers.AutoTokenizer.from_pretrained(STORED / "whisper")
    tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=False)
    [window] = job.batches.dataset.utterances
    assert sorted(window.text) == sorted(" ".join(texts))
    # The model writes a space before its first word.
    assert job.task.labels(window).tolist() == tokenizer(f" {window.text}").input_ids


def test_characters_without_a_token_are_counted_and_named(tmp_path):
    texts = ["Hi; a b!", "a €", "Zed a€", *["a b"] * 17]
    with pytest.warns(SonantWarning) as caught:
        job = prepared(tmp_path, "parakeet-tdt", texts)
    assert "3 characters of the transcripts: '€' (U+20AC) in 2, '!' (U+0021) in 1" in str(
        caught[0].message
    )
    kept, vocabulary = (
        job.batches.dataset.utterances,
        load_model(STORED / "parakeet-tdt").vocabulary,
    )
    assert len(kept) == 18 and vocabulary.decode(job.task.labels(kept[0]).tolist()) == "Hi a b"


def test_another_alphabet_gets_a_new_head(tmp_path):
    job = prepared(tmp_path, "parakeet-tdt", ["שלום", "לא"])
    assert job.model.transducer is None and job.model.head.bias.shape == (6,)
    assert job.trainable("head.weight") and "head of 6 tokens is new" in job.facts["Training"]


@pytest.mark.parametrize(
    ("init", "options", "message"),
    [
        ("whisper", {"language": "zu"}, "no token for the language zu"),
        ("whisper", {"language": "xx9"}, "takes an ISO 639-1 code"),
        ("whisper", {"pack": True}, "--pack cannot be honoured"),
        ("whisper", {"settings": {"data.max_seconds": 31}}, "takes at most 30 s at once"),
        ("whisper", {"settings": {"data.subwords": 50}}, "must keep that of --init"),
        ("parakeet-tdt", {"recipe": "finetune"}, "--recipe finetune-full"),
        ("parakeet-tdt", {"recipe": "conformer-small"}, "With this --init, use adapt"),
        ("parakeet-tdt", {"minutes": 5}, "both set the length"),
        ("parakeet-tdt", {"minutes": float("nan")}, "must be a number above 0"),
        ("format-1", {"language": "en"}, "are for the recipe adapt"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, init, options, message):
    with pytest.raises(UsageError, match=message):
        sonant.train(
            write_corpus(tmp_path), tmp_path / "run", init=STORED / init, steps=1, **options
        )
    assert not (tmp_path / "run").exists()


def test_a_corpus_that_cannot_be_spelled_is_refused(tmp_path):
    with pytest.warns(SonantWarning), pytest.raises(CorpusError, match="can spell no transcript"):
        prepared(tmp_path, "parakeet-tdt", ["שלום"], {"adapt.new_head": False})
