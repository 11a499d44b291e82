import errno
import logging
import os
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from absl.logging import get_absl_logger
from jax.sharding import NamedSharding, PartitionSpec

from sonant.cli.process import quiet_checkpoint_logs
from sonant.errors import SonantWarning, TrainingError, UsageError
from sonant.training import Checkpoints, make_mesh
from sonant.training.checkpoint_format import DamageError, check_whole, plain_path


def state(value):
    return {"w": value + np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)}


def saved(folder, steps, **options):
    with Checkpoints(folder, **options) as checkpoints:
        for step in steps:
            checkpoints.save(step, state(step))
    return checkpoints


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_restores(checkpoints, step):
    found = checkpoints.restore(state(0))
    assert found.step == step
    np.testing.assert_array_equal(found.state["w"], state(step)["w"])


def test_every_kind_of_leaf_comes_back(tmp_path):
    tree = {
        "a/b": (jnp.ones(3, jnp.bfloat16), np.arange(3.0), np.zeros((0, 2))),
        "key": jax.random.key(7),
        "numbers": [3, 0.5, jnp.int32(2), jnp.array([True, False])],
    }
    with Checkpoints(tmp_path) as checkpoints:
        assert checkpoints.restore(tree) is None
        checkpoints.save(0, tree, metadata={"epoch": [1, np.inf]})
        step, restored, metadata = checkpoints.restore(tree)
    assert (step, metadata) == (0, {"epoch": [1, np.inf]})
    assert repr(restored) == repr(tree)


def test_a_sharded_state_is_restored_onto_another_mesh(tmp_path):
    def on(shape, *axes):
        return NamedSharding(make_mesh(shape, jax.devices("cpu")), PartitionSpec(*axes))

    with Checkpoints(tmp_path) as checkpoints:
        checkpoints.save(1, jax.device_put(state(1), on((1, 2, 2), "data", "model")))
        for sharding in (on((1, 1, 1)), on((1, 2, 1), None, "data"), None):
            template = {"w": jax.ShapeDtypeStruct((64, 64), np.float32, sharding=sharding)}
            restored = checkpoints.restore(template).state["w"]
            assert sharding in (None, restored.sharding)
            np.testing.assert_array_equal(restored, state(1)["w"])


def test_the_last_few_and_the_best_are_kept(tmp_path):
    with Checkpoints(tmp_path, keep=2) as checkpoints:
        for step, score in ((1, 0.5), (2, 0.5), (3, np.nan), (9, 0.7), (10, None)):
            checkpoints.save(step, state(step), score=score)
    assert (checkpoints.steps(), checkpoints.best_step()) == ([2, 9, 10], 2)
    assert checkpoints.restore(state(0)).step == 10
    np.testing.assert_array_equal(checkpoints.restore(state(0), 2).state["w"], state(2)["w"])
    with pytest.raises(ValueError, match=r"step 3 is not in .*\[2, 9, 10\]"):
        checkpoints.restore(state(0), 3)


def test_an_earlier_step_is_saved_only_on_request_and_deletes_no_later_one(tmp_path):
    checkpoints = saved(tmp_path, [5, 9])
    with pytest.warns(SonantWarning, match="has step 9 already"):
        assert not checkpoints.save(5, state(0))
    assert checkpoints.save(5, state(0), overwrite=True)
    np.testing.assert_array_equal(checkpoints.restore(state(0), 5).state["w"], state(0)["w"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["5", "9"]


def test_folders_of_other_tools_are_never_deleted(tmp_path):
    for name in ("19", "26", "2024.results.tmp_old"):
        (tmp_path / name).mkdir()
    saved(tmp_path, [100, 101], keep=1)
    assert {path.name for path in tmp_path.iterdir()} == {"19", "26", "2024.results.tmp_old", "101"}


def test_a_template_of_another_state_is_refused_by_leaf(tmp_path):
    checkpoints = saved(tmp_path, [1])
    for template, message in [
        ({"w": np.zeros((64, 2), np.float32)}, r"w is float32\[64, 2\] in the template"),
        ({"w": np.zeros((64, 64), np.float16)}, "w is float16"),
        (state(0) | {"extra": 1}, "the template has a leaf extra"),
    ]:
        with pytest.raises(ValueError, match=message):
            checkpoints.restore(template)
    assert checkpoints.steps() == [1]


@pytest.mark.parametrize("fault", ["missing", "cut", "flipped"])
@pytest.mark.parametrize("part", ["ocdbt.process_0/d/*", "d/*", "manifest.ocdbt", "_CHECKPOINT*"])
def test_a_damaged_step_is_set_aside_and_blocks_no_save(tmp_path, part, fault):
    checkpoints = saved(tmp_path, [1, 2])
    file = max((tmp_path / "2").glob(part), key=lambda path: path.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x80
    file.write_bytes(content if fault == "flipped" else content[:50])
    if fault == "missing":
        file.unlink()
    with pytest.warns(SonantWarning, match=r"step 2 cannot be read.*2\.unreadable.*back to step 1"):
        assert checkpoints.restore(state(0)).step == 1
    assert_restores(checkpoints, 1)
    assert checkpoints.save(2, state(2))
    assert checkpoints.restore(state(0)).step == 2
    assert (tmp_path / "2.unreadable").is_dir()


def test_an_unfinished_save_is_never_restored(tmp_path):
    checkpoints = saved(tmp_path, [1, 2])
    (tmp_path / "2").rename(tmp_path / "2.orbax-checkpoint-tmp")
    assert checkpoints.restore(state(0)).step == 1
    assert sorted(path.name for path in saved(tmp_path, [2]).folder.iterdir()) == ["1", "2"]


def test_a_save_that_fails_deletes_nothing(tmp_path):
    checkpoints = saved(tmp_path, [1], keep=1)
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(checkpoints._handler, "finalize", side_effect=full):
        checkpoints.save(2, state(2))
        with pytest.raises(TrainingError, match=r"step 2 .* No space left"):
            checkpoints.wait()
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_a_manifest_with_any_byte_changed_is_damage(tmp_path):
    """TensorStore gives some of these errors no status."""
    saved(tmp_path, [1])
    manifest = tmp_path / "1" / "manifest.ocdbt"
    whole = manifest.read_bytes()
    for n, byte in enumerate(whole):
        manifest.write_bytes(whole[:n] + bytes([byte ^ 1]) + whole[n + 1 :])
        with pytest.raises(DamageError), plain_path(tmp_path / "1") as path:
            check_whole(path)


def test_a_corrupt_index_that_still_parses_is_damage(tmp_path):
    checkpoints = saved(tmp_path, [1, 2])
    index = tmp_path / "2" / "_METADATA"
    index.write_text(index.read_text().replace('"key": "0"', '"key": "8"'))
    with pytest.warns(SonantWarning, match="list of arrays"):
        assert_restores(checkpoints, 1)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"), "RESOURCE_EXHAUSTED"),
        (MemoryError(), "MemoryError"),
        (OSError(errno.EMFILE, "Too many open files"), "Too many open files"),
        (FileNotFoundError("a library is missing"), "a library is missing"),
        (ValueError("NOT_FOUND: no such device"), "no such device"),
        (KeyError("a bug"), "KeyError: 'a bug'"),
    ],
)
def test_an_error_that_is_not_damage_stops_and_changes_nothing(tmp_path, error, cause):
    checkpoints, before = saved(tmp_path, [1, 2]), files(tmp_path)
    with (
        mock.patch.object(checkpoints._handler, "restore", side_effect=error),
        pytest.raises(TrainingError, match=f"{cause}.* files are whole"),
    ):
        checkpoints.restore(state(0))
    assert files(tmp_path) == before
    assert_restores(checkpoints, 2)


@pytest.mark.parametrize("part", ["ocdbt.process_0/d", "manifest.ocdbt", "_CHECKPOINT_METADATA"])
def test_a_file_that_the_system_will_not_open_is_not_damage(tmp_path, part):
    """A link to itself fails for every user, as a lack of permission does not for root."""
    checkpoints, path = saved(tmp_path, [1, 2]), tmp_path / "2" / part
    path.rename(tmp_path / "moved")
    path.symlink_to(path)
    with pytest.raises(TrainingError, match=os.strerror(errno.ELOOP)):
        checkpoints.restore(state(0))
    assert checkpoints.steps() == [1, 2]


def test_the_checkpoint_of_another_program_is_left_alone(tmp_path):
    (tmp_path / "5").mkdir()
    (tmp_path / "5" / "_CHECKPOINT_METADATA").write_text('{"custom_metadata": {}}')
    with pytest.raises(TrainingError, match="not a checkpoint of Sonant's"):
        Checkpoints(tmp_path).restore(state(0))
    assert [path.name for path in tmp_path.iterdir()] == ["5"]


def test_a_save_that_cannot_be_read_back_does_not_count(tmp_path):
    checkpoints = saved(tmp_path, [1], keep=1)
    with mock.patch.object(checkpoints._handler, "finalize"):
        checkpoints.save(2, state(2))
        with pytest.raises(TrainingError, match=r"step 2 .* cannot be read back .*data of w"):
            checkpoints.wait()
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


@pytest.mark.parametrize(
    "name",
    [
        "thesis [v2]",
        "a**b?{c}%20#d:'e\" é語",
        "back\\slash",
        os.fsdecode(b"caf\xe9"),
        "1.orbax-checkpoint-tmp",
        "a.__lock",
        "logs:",
    ],
    ids=ascii,
)
def test_any_path_works(tmp_path, name):
    checkpoints = saved(tmp_path / name / "run", [1, 2], keep=1)
    assert checkpoints.save(2, state(2), overwrite=True)
    assert_restores(checkpoints, 2)
    assert list(tmp_path.glob("*/*/*")) == [tmp_path / name / "run" / "2"]


def test_relative_paths_links_and_the_home_folder_work(tmp_path, monkeypatch):
    home = tmp_path / "[home]"
    (home / "deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(home / "deep")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr("tempfile.tempdir", str(home))
    saved("~/run", [1])
    saved("link/../run", [2])
    assert Checkpoints("[home]/run").steps() == [1, 2]
    assert_restores(Checkpoints("[home]/run"), 2)
    assert sorted(path.name for path in home.iterdir()) == ["deep", "run"]


@pytest.mark.parametrize("url", ["gs://bucket/run", Path("s3://bucket/run")])
def test_a_url_is_refused(url):
    with pytest.raises(UsageError, match="://bucket/run is a URL"):
        Checkpoints(url)


@pytest.mark.parametrize("name", ["thesis [v2]", "back\\slash", "plain"])
@pytest.mark.parametrize("suffix", ["", ".unreadable", ".unreadable-2"])
def test_a_step_that_was_never_read_back_resumes_even_if_it_was_set_aside(tmp_path, name, suffix):
    with (
        mock.patch("sonant.training.checkpoints.plain_path", nullcontext),
        mock.patch("sonant.training.checkpoint_format.verify"),
    ):
        checkpoints = saved(tmp_path / name, [1, 2])
    (tmp_path / name / "2").rename(tmp_path / name / f"2{suffix}")
    if name != "plain":
        full = OSError(errno.ENOSPC, "No space left on device")
        with (
            mock.patch.object(checkpoints._handler, "finalize", side_effect=full),
            pytest.raises(TrainingError, match="No space left"),
        ):
            checkpoints.restore(state(0))
        assert (tmp_path / name / f"2{suffix}").is_dir()
    assert_restores(checkpoints, 2)
    assert checkpoints.steps() == [1, 2]


def test_commands_hide_the_tracebacks_of_orbax_and_show_its_warnings(caplog, monkeypatch):
    logger = get_absl_logger()
    for each in (logger, logging.getLogger("asyncio")):
        monkeypatch.setattr(each, "filters", [])
    quiet_checkpoint_logs()
    logger.error("Failed to commit", exc_info=ValueError())
    logger.warning("Skipping merge")
    assert caplog.messages == ["Skipping merge"]
