"""`sonant.train` with the recipe `adapt`, on tiny random models that Transformers saved."""

import json
import shutil
import signal
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import sonant
from sonant import nn
from sonant.decode import greedy_text
from sonant.errors import CorpusError, SonantError, SonantWarning, UsageError
from sonant.records import no_progress
from sonant.runs.adapting.end_marks import fit_end_marks
from sonant.runs.adapting.new_head import StandardizedLinear
from sonant.runs.adapting.references import restyled_texts
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import Sources
from sonant.runs.train import prepare
from sonant.store import load_model
from sonant.text import Vocabulary
from sonant.text.restyle import Lacking, ends_sentence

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
    assert [name for name in names if not nn.is_adapter(name)] == ["transducer.joint.bias"]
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


def test_strength_scales_what_is_stored_and_not_what_is_trained(run, tmp_path):
    half = adapt(tmp_path, "parakeet-tdt", {"adapt.strength": 0.25}).model
    assert losses(half.parent) == losses(run)
    usual, halved = (
        safetensors.numpy.load_file(each / "model.safetensors") for each in (run / "model", half)
    )
    for name in filter(nn.is_adapter, usual):
        np.testing.assert_allclose(
            halved[name], usual[name] / (2 if "up_" in name else 1), rtol=1e-6
        )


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
    settings |= {"adapt.strength": 1.0, "adapt.seq2seq_strength": 1.0}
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


@pytest.mark.parametrize(("marked", "expected"), [(6, 6), (14, 14), (19, 10)])
def test_end_marks_get_the_bias_that_gives_their_share_unless_nearly_all_texts_agree(
    marked, expected
):
    """The mark's logit rises from one utterance to the next, and beats the blank's in half."""
    vocabulary = Vocabulary(("<blank>", "a", "."), delimiter=None)
    logits = [np.array([[0, 9, 0], [0, -9, 0.2 * n - 1.9]], np.float32) for n in range(20)]
    utterances = [sonant.Utterance(id=str(n), audio=Path("a.wav")) for n in range(20)]
    task = SimpleNamespace(
        frames=lambda *_: (utterances, logits),
        decode=lambda model, frames, _: [greedy_text(each, vocabulary) for each in frames],
    )
    dataset = SimpleNamespace(utterances=utterances, lengths=np.ones((20, 1)), inputs_per_second=1)
    texts = {str(n): "a." if n < marked else "a" for n in range(20)}
    model = namedtuple("Model", "head")(nn.Linear(1, 3, key=jax.random.key(0)))
    fitted = fit_end_marks(
        model, task=task, dataset=dataset, copy=0, vocabulary=vocabulary, texts=texts
    )
    found = task.decode(None, [each + np.asarray(fitted.head.bias) for each in logits], None)
    assert found.count("a.") == expected and not fitted.head.bias[:2].any()


@pytest.mark.slow
@pytest.mark.optimized
def test_parakeet_learns_from_bare_texts_and_keeps_its_capitals_and_punctuation(data, tmp_path):
    clips = sonant.read_corpus(data / "accented" / "train.jsonl")[::16]
    rows = (json.dumps({"audio": str(each.audio), "text": each.text}) for each in clips)
    (corpus := tmp_path / "corpus.jsonl").write_text("\n".join(rows))
    settings = {"data.speeds": [1.0], "data.num_shapes": 1, "data.valid_share": 0}
    settings |= {"adapt.frozen_share": 0.5, "length.validations": 1}
    result = sonant.train(corpus, tmp_path / "run", init="parakeet", steps=20, settings=settings)
    base, adapted = (sonant.load(name, vad=False) for name in ("parakeet", result.model))
    assert sonant.evaluate(corpus, adapted).wer < 0.8 * sonant.evaluate(corpus, base).wer
    before, after = ([x.text for x in model.transcribe_all(clips)] for model in (base, adapted))
    assert all(text[0].isupper() and not text.isupper() for text in after)
    assert abs(sum(map(ends_sentence, before)) - sum(map(ends_sentence, after))) <= 4


def test_whispers_labels_are_those_of_transformers(tmp_path):
    texts = ["Der Bär, the end.", "東京"]
    job = prepared(tmp_path, "whisper", texts, language="English")
    tokenizer = transformers.AutoTokenizer.from_pretrained(STORED / "whisper")
    tokenizer.set_prefix_tokens("en", "transcribe", predict_timestamps=False)
    assert job.config.model.dropout == 0
    [window] = job.batches.dataset.utterances
    assert sorted(window.text) == sorted(" ".join(texts))
    # The model writes a space before its first word.
    assert job.task.labels(window).tolist() == tokenizer(f" {window.text}").input_ids


def test_windows_join_only_texts_of_one_style_and_validation_gets_the_language(tmp_path):
    texts = ["Push it.", "a b", "Go on.", "c d", "e f", "Stop it."]
    settings = SMALL | {"adapt.language": "en", "data.valid_share": 0.2}
    corpus = write_corpus(tmp_path, texts, language="und")
    with RunFolder(tmp_path / "run") as run:
        job = prepare(Sources(corpus, None, STORED / "whisper", None, settings), run, no_progress)
    windows, valid = job.batches.dataset.utterances, job.task._valid.utterances
    assert sorted(each.text.islower() for each in windows) == [False, True]
    assert valid and {each.language for each in [*windows, *valid]} == {"en"}


def test_restyling_transcribes_only_what_is_used_and_stops_in_time(tmp_path):
    asked = []

    def transcribe_all(recordings, **_):
        for each in recordings:
            asked.append(each)
            yield sonant.Transcript(audio=None, text="Yes, Sir.", words=(), duration=1)

    base = SimpleNamespace(sample_rate=1, languages=(), transcribe_all=transcribe_all)
    clips = [sonant.Utterance(id=str(n), audio=Path("a.wav"), text="yes sir") for n in range(200)]
    for name, seconds, count in [("all", 1e9, 100), ("few", 0, 48)]:
        asked.clear()
        texts = restyled_texts(
            dict.fromkeys(clips, Lacking(True, True)),
            lambda: base,
            used=[str(n) for n in range(199, 99, -1)],
            seconds=seconds,
            normalizer=str,
            read=lambda each, rate: np.zeros(1),
            file=tmp_path / name,
            progress=no_progress,
        )
        assert len(asked) == count
        assert list(texts.values()) == ["Yes Sir."] * (200 - count) + ["Yes, Sir."] * count


def test_a_run_on_top_of_another_outlives_it(run, tmp_path):
    first = shutil.copytree(run / "model", tmp_path / "first")
    second = adapt(tmp_path, first, {"adapt.restyle": False}, steps=1).model
    before = load_model(first).network
    shutil.rmtree(first)
    networks = load_model(STORED / "parakeet-tdt").network, before, load_model(second).network
    base, one, two = (each.encoder.layers.branches[0].expand.weight for each in networks)
    assert 0 < np.abs(two - one).mean() < np.abs(two - base).mean()


def test_a_resume_with_other_languages_is_refused(tmp_path):
    options = {"init": STORED / "whisper", "settings": SMALL | {"adapt.restyle": False}}
    sonant.train(write_corpus(tmp_path, None, language="en"), tmp_path / "run", steps=1, **options)
    with pytest.raises(SonantError, match="its corpus had other"):
        prepared(tmp_path, "whisper", language="de")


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
    assert not job.trainable("head.mean")


def test_a_new_head_reads_standardised_channels_and_is_stored_as_a_plain_layer():
    rng = np.random.default_rng(0)
    frames = (rng.normal(size=(500, 4)) * [1, 2, 50, 0] + [0, -3, 150, 7]).astype(np.float32)
    layer, x = nn.Linear(4, 3, key=jax.random.key(0)), nn.Seq.from_lengths(frames[None])
    head = StandardizedLinear(layer, frames)
    standard = (frames - frames.mean(axis=0))[:, :3] / frames.std(axis=0)[:3]
    for each in (head, head.merged()):
        np.testing.assert_allclose(each(x).values[0], standard @ layer.weight[:3], atol=1e-4)
    assert type(head.merged()) is nn.Linear


@pytest.mark.parametrize(
    ("init", "options", "message"),
    [
        ("whisper", {"language": "zu"}, "no token for the language zu"),
        ("whisper", {"language": "xx9"}, "takes an ISO 639-1 code"),
        ("parakeet-tdt", {"language": "cz"}, "takes an ISO 639-1 code"),
        ("parakeet-tdt", {"settings": {"model.num_layers": 1}}, "num_layers must stay"),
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
