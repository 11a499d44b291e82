import gc
import json
import os
import shutil
from functools import partial
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]

# Importing and tracing make many objects, and the collector would walk them again and again.
gc.set_threshold(100_000, 20, 100)
# The workers and the commands that tests start inherit these. Each worker has one core, on which
# PyTorch's and OpenBLAS's threads would spin. Source locations slow compiling down, and so does
# glibc when it hands memory back.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**29))
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_num_cpu_devices", 8)

# XLA's older code generator compiles twice as fast, and with every core busy a program is best
# compiled in one module. XLA reads its flags once, so commands that tests start keep the defaults.
QUICK_FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
if jax.__version__.startswith("0.10.") and "XLA_FLAGS" not in os.environ:
    with mock.patch.dict(os.environ, XLA_FLAGS=QUICK_FLAGS):
        jax.jit(lambda: 0)()
ON_A_CPU = jax.default_backend() == "cpu"


def pytest_collection_finish():
    """What is imported by now lives to the end, so the garbage collector can skip it."""
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Compile a test and its fixtures without XLA's optimisations, which take most of the time.

    Tests of rounding, or of real work, are marked `optimized`. A GPU always optimises, since XLA
    otherwise aborts there when it compiles `Subsampling`.
    """
    is_quick = ON_A_CPU and item.get_closest_marker("optimized") is None
    jax.config.update("jax_disable_most_optimizations", is_quick)


@pytest.fixture(scope="session")
def data():
    """The folder of real speech."""
    folder = Path(os.environ.get("SONANT_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        reason = f"no real speech at {folder}: set SONANT_TEST_DATA"
        if os.environ.get("SONANT_REQUIRE_DATA"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


def find_program(*names):
    if (found := next(filter(None, map(shutil.which, names)), None)) is None:
        stop = pytest.fail if os.environ.get("SONANT_REQUIRE_DATA") else pytest.skip
        stop(f"no {names[0]} on PATH")
    return found


@pytest.fixture(scope="session")
def chromium():
    return find_program("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="session")
def espeak():
    return find_program("espeak-ng")


@pytest.fixture(scope="session")
def randomized():
    """Build a layer with every weight random, so that no zero bias or unit scale hides a fault."""

    def build_randomized(build):
        rng = np.random.default_rng(0)
        return jax.tree.map(
            lambda leaf: jax.device_put(rng.uniform(-0.6, 0.6, leaf.shape).astype(leaf.dtype)),
            jax.eval_shape(build),
        )

    return build_randomized


@pytest.fixture(scope="session")
def save_wav2vec2(tmp_path_factory):
    """Have Transformers write a small random model. Returns the folder and the model."""
    import torch
    import transformers

    def save(kind=transformers.Wav2Vec2ForCTC, letters="ABC", **options):
        folder = tmp_path_factory.mktemp("wav2vec2")
        tokens = ["|", *letters, "[UNK]", "[PAD]"]
        (folder / "vocab.json").write_text(json.dumps({t: id for id, t in enumerate(tokens)}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(
            str(folder / "vocab.json"), unk_token="[UNK]", pad_token="[PAD]"
        )
        extractor = transformers.Wav2Vec2FeatureExtractor()
        transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
        config = transformers.Wav2Vec2Config(
            vocab_size=len(tokenizer), pad_token_id=len(tokens) - 1, conv_dim=(8, 8, 6),
            conv_kernel=(10, 8, 8), conv_stride=(5, 8, 8), hidden_size=16, num_attention_heads=2,
            intermediate_size=24, num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2,
            **{"num_hidden_layers": 2} | options,
        )  # fmt: skip
        torch.manual_seed(0)
        model = kind(config).eval()
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.save_pretrained(folder)
        return folder, model

    return save


@pytest.fixture(scope="session")
def small_wav2vec2(save_wav2vec2):
    """The folder of a small random model. Tests that change it work on a copy."""
    return save_wav2vec2()[0]


@pytest.fixture(scope="session")
def save_pretraining_wav2vec2(save_wav2vec2):
    """Likewise a `Wav2Vec2ForPreTraining`, with no dropout."""
    import transformers

    options = dict.fromkeys(("hidden_dropout", "attention_dropout", "activation_dropout"), 0.0)
    options |= {"layerdrop": 0.0, "num_codevectors_per_group": 5, "codevector_dim": 8}
    return partial(
        save_wav2vec2, transformers.Wav2Vec2ForPreTraining, proj_codevector_dim=7, **options
    )


@pytest.fixture(scope="session")
def small_voice(tmp_path_factory, randomized):
    """The folder of a small random voice. It is biased to stop as soon as it may."""
    import equinox as eqx

    from sonant.models.dctts.model import DCTTS, DCTTSConfig
    from sonant.store.voice import StoredVoice, save_voice
    from sonant.text.symbols import Symbols

    symbols = Symbols.from_texts(["abcdefghijklm, nopqrstuvwxyz's? a."], None, True)
    layers = dict.fromkeys(("text_layers", "audio_layers", "decoder_layers"), 1)
    config = DCTTSConfig(num_mels=16, size=16, vocoder_size=8, **layers)
    network = randomized(lambda: DCTTS(config, len(symbols), key=jax.random.key(0)))
    network = eqx.tree_at(lambda each: each.to_stop.bias, network, np.float32([0, 50]))
    folder = tmp_path_factory.mktemp("voice")
    save_voice(StoredVoice(network, symbols), folder, "")
    return folder


@pytest.fixture(scope="session")
def save_piper():
    """Write a stand-in for a Piper voice, with its inputs and its kind of noise.

    Each id gives 64 samples: a convolution of the ids, plus the scaled noise.
    """
    import onnx.parser

    def save(path, **changes):
        weights = ", ".join(map(str, np.random.default_rng(0).normal(0, 1e-3, 64 * 2 * 3)))
        model = onnx.parser.parse_model(f"""
            <ir_version: 8, opset_import: ["": 15]>
            voice (int64[1, N] input, int64[1] input_lengths, float[3] scales) => (float[1, M] out)
            <float[64, 2, 3] weight = {{{weights}}}, int64[1] axis = {{1}}, int64 first = {{0}}>
            {{
                ids = Cast<to = 1>(input)
                row = Unsqueeze(ids, axis)
                rows = Concat<axis = 1>(row, row)
                mean = Conv<pads = [3, 1], dilations = [2], kernel_shape = [3]>(rows, weight)
                noise = RandomNormalLike(mean)
                scale = Gather(scales, first)
                scaled = Mul(noise, scale)
                both = Add(mean, scaled)
                out = Flatten(both)
            }}
        """)
        path.parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, path)
        phonemes = "_^$ !,.:;?abdefhijklmnoprstuvwzðŋɐɑɒɔəɛɜɡɪɹʃʊʌˈˌːθ"
        config = {
            "audio": {"sample_rate": 22_050},
            "espeak": {"voice": "en"},
            "inference": {"noise_scale": 0.1},
            "phoneme_id_map": {each: [id] for id, each in enumerate(phonemes)},
        }
        path.with_name(f"{path.name}.json").write_text(json.dumps(config | changes))
        return path

    return save


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    """A recipe that compiles and trains in seconds."""
    path = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    path.write_text(
        "[length]\nvalidations = 3\n[data]\nnum_shapes = 1\nbatch_seconds = 8\n"
        "[model]\nnum_layers = 1\nsize = 32\nhidden_size = 32\nsubsampling_channels = 8\n"
        "kernel_size = 5\n"
    )
    return path


@pytest.fixture(scope="session", autouse=True)
def compiled_programs(tmp_path_factory):
    """One compile cache for all workers and their commands, apart from the user's own.

    Even the smallest program loads faster than it compiles, so all are kept. Workers need no lock:
    an entry that another is still writing counts as missing.
    """
    from sonant.core.compiler import enable_compile_cache

    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    settings = {
        "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(shared)),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    enable_compile_cache()


@pytest.fixture(scope="session", autouse=True)
def own_settings(tmp_path_factory):
    """The user's default model is not used, nor their cache of packed weights."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "packed"
    os.environ.setdefault("SONANT_WEIGHT_CACHE", str(shared))
    os.environ.pop("SONANT_MODEL", None)


class SoundDetector:
    """Stands in for the speech detector's ONNX session: all within 30 dB of the peak is speech."""

    def run(self, _, inputs):
        frames = np.lib.stride_tricks.sliding_window_view(inputs["input_values"][0, 0], 991)[::270]
        peaks = np.abs(frames).max(axis=1)
        return [np.where(peaks > 0.03 * peaks.max(), -10.0, -1e-4)[None, :, None]]


@pytest.fixture
def offline(monkeypatch, tmp_path_factory):
    """A hub model cannot be loaded, even if this machine has it, and the detector is a stand-in."""
    empty = tmp_path_factory.getbasetemp() / "hub"
    for name, value in {"HF_HUB_CACHE": str(empty), "HF_HUB_OFFLINE": True}.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("sonant.recognition.vad.load_detector", SoundDetector)


@pytest.fixture(autouse=True)
def fast_tests_download_nothing(request):
    if request.node.get_closest_marker("slow") is None:
        request.getfixturevalue("offline")
