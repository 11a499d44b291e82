"""The cache of packed weights. Here it keeps tiny models too."""

import errno
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from sonant import files
from sonant.errors import ModelError, SonantWarning
from sonant.nn.inference import why_not_native
from sonant.store import locate, packed_cache, pytrees
from sonant.weights.cache import VARIABLE

STORED = Path(__file__).parent

pytestmark = pytest.mark.skipif(bool(why_not_native()), reason="no weights are packed here")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(packed_cache, "MIN_MODEL_BYTES", 0)
    monkeypatch.setenv(VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def packed():
    return load(STORED / "parakeet-tdt")


@pytest.fixture
def fetch(cache, tmp_path, packed):
    """Goes to the cache for a folder's model, and says whether it had to be loaded instead."""
    folder = shutil.copytree(STORED / "parakeet-tdt", tmp_path / "model")

    def was_loaded(folder=folder, precision="int8", meanwhile=lambda: None):
        calls = []
        model = packed_cache.load_cached(
            folder, precision, lambda: calls.append(meanwhile()) or packed
        )
        assert_same(model, packed)
        return bool(calls)

    was_loaded.folder = folder
    return was_loaded


def load(folder, precision="int8"):
    return locate.load_packed(folder, lambda family: precision)


def entries(cache):
    return sorted(cache.glob("packed-*"))


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)  # With the static fields.
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert type(a) is type(b)
        if hasattr(a, "dtype"):
            np.testing.assert_array_equal(a, b, strict=True)
        else:
            assert a == b


@pytest.mark.parametrize(
    ("name", "precision"),
    [("parakeet-tdt", "int8"), ("parakeet-ctc", "bfloat16"), ("format-2", "int8")],
)
def test_a_second_load_gives_the_same_model_and_reads_no_weight(
    cache, monkeypatch, name, precision
):
    first = load(STORED / name, precision)
    monkeypatch.delattr("sonant.weights.tensors.Tensors.read")
    second = load(STORED / name, precision)
    assert_same(second, first)
    assert second.recognizer is None or second.recognizer.network is second.network


def test_arrays_are_not_copied(packed):
    structure, buffers = pytrees.encode(packed)
    whole = np.asarray(
        jax.numpy.asarray(np.frombuffer(b"".join(buffers), np.uint8))
    )  # JAX aligns it.
    leaves = jax.tree.leaves(pytrees.decode(structure, whole).network)
    assert all(np.shares_memory(np.asarray(leaf), whole) for leaf in leaves if leaf.size > 1)


def test_only_the_content_of_the_files_counts(fetch, tmp_path):
    assert [fetch(), fetch()] == [True, False]
    assert not fetch(shutil.copytree(fetch.folder, tmp_path / "moved"))
    for name in ("model.safetensors", "tokenizer.json"):
        path = fetch.folder / name
        before = path.stat()
        path.write_bytes(path.read_bytes()[:-1] + b"?")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert [fetch(), fetch()] == [True, False]


def test_precision_instruction_set_kernels_and_source_count(fetch, tmp_path, monkeypatch):
    assert fetch() and fetch(precision="bfloat16")
    monkeypatch.setattr(packed_cache, "describe_matmul", lambda: "another")
    assert fetch()
    kernels, source = tmp_path / "kernels.so", tmp_path / "nn" / "linear.py"
    monkeypatch.setattr("sonant.compiled.find_library", lambda *_: kernels)
    monkeypatch.setattr("sonant.__file__", str(tmp_path / "__init__.py"))
    source.parent.mkdir()
    for path, content in [(kernels, "a"), (kernels, "b"), (source, "a"), (source, "b")]:
        path.write_text(content)
        assert [fetch(), fetch()] == [True, False]


@pytest.mark.parametrize("name", ["arrays", "tree.json", "checksum"])
def test_a_damaged_entry_is_made_again(fetch, cache, name):
    fetch()
    path = entries(cache)[0] / name
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content in (flipped, whole[:-1], b"", None):
        path.unlink()
        if content is not None:
            path.write_bytes(content)
        assert [fetch(), fetch()] == [True, False]


def test_two_loads_at_once_leave_one_entry(fetch, cache, monkeypatch):
    new_folder = files.new_folder

    def after_another(entry):
        monkeypatch.setattr(files, "new_folder", new_folder)
        assert fetch()
        return new_folder(entry)

    monkeypatch.setattr(files, "new_folder", after_another)
    assert [fetch(), fetch()] == [True, False]
    assert len(entries(cache)) == 1 and not list(cache.glob(".*"))


def test_a_model_that_changes_while_it_is_read_is_not_kept(fetch, cache):
    assert fetch(meanwhile=lambda: (fetch.folder / "config.json").write_text("{}"))
    assert not entries(cache)


def test_a_model_that_is_refused_is_refused_again(cache, tmp_path):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "model")
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    safetensors.numpy.save_file(weights | {"tail": np.ones(1)}, folder / "model.safetensors")
    for _ in range(2):
        with pytest.raises(ModelError, match="tail"):
            load(folder)


def test_a_cache_that_cannot_be_written_warns(fetch, cache, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cache.write_text("A file is in the way.")
    with pytest.warns(SonantWarning, match="cannot be kept.*SONANT_WEIGHT_CACHE"):
        assert fetch()
    cache.unlink()
    monkeypatch.setattr(packed_cache, "_checksum", lambda *_: b"")
    monkeypatch.setattr(packed_cache.pytrees, "encode", lambda _: (b"", map(fill_the_disk, [0])))
    with pytest.warns(SonantWarning, match="No space left"):
        assert fetch()
    assert not entries(cache) and not list(cache.glob(".*"))


def test_the_entry_used_longest_ago_is_evicted_and_other_files_stay(fetch, cache, monkeypatch):
    for age, precision in enumerate("ab"):
        before = entries(cache)
        fetch(precision=precision)
        [entry] = set(entries(cache)) - set(before)
        os.utime(entry, (age, age))
    (cache / "packed-lunch").mkdir()
    monkeypatch.setattr(
        "sonant.weights.cache.MAX_CACHE_BYTES", 2 * (entry / "arrays").stat().st_size
    )
    assert [fetch(precision=each) for each in "acab"] == [False, True, False, True]
    assert (cache / "packed-lunch").exists()


def test_it_is_off_for_small_models_for_float32_and_on_request(fetch, cache, monkeypatch):
    load(STORED / "format-1", "float32")
    with monkeypatch.context() as patch:
        patch.setattr(packed_cache, "MIN_MODEL_BYTES", 1_000_000)
        assert fetch() and fetch()
    monkeypatch.chdir(cache.parent)
    monkeypatch.setenv(VARIABLE, "off")
    assert fetch() and fetch()
    assert [path.name for path in cache.parent.iterdir()] == ["model"]


def test_only_data_is_encoded_and_decoding_calls_no_function():
    with pytest.raises(TypeError, match="lambda"):
        pytrees.encode((1, lambda: 2))
    for name in ("pathlib:Path", "sonant.errors:warn"):
        with pytest.raises(TypeError, match=r"Sonant's|not a record"):
            pytrees.decode(f'["record", "{name}", {{"message": "called"}}]'.encode(), b"")


def test_a_whisper_from_the_cache_is_the_same(cache):
    first = load(STORED / "whisper")
    assert len(entries(cache)) == 1
    assert_same(load(STORED / "whisper"), first)
