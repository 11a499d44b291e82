import errno
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from sonant.errors import SonantWarning, TrainingError
from sonant.training import Checkpoints, make_mesh


def state(value):
    return {"w": value + np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)}


def saved(folder, steps, **options):
    with Checkpoints(folder, **options) as checkpoints:
        for step in steps:
            checkpoints.save(step, state(step))
    return checkpoints


def test_every_kind_of_leaf_comes_back(tmp_path):
    tree = {
        "a/b": (jnp.ones(3, jnp.bfloat16), np.arange(3.0), np.zeros((0, 2))),
        "key": jax.random.key(7),
        "numbers": [3, 0.5, jnp.int32(2), jnp.array([True, False])],
    }
    with Checkpoints(tmp_path) as checkpoints:
        assert checkpoints.restore(tree) is None
        checkpoints.save(0, tree, metadata={"epoch": [1, 2]})
        step, restored, metadata = checkpoints.restore(tree)
    assert (step, metadata) == (0, {"epoch": [1, 2]})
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


@pytest.mark.parametrize("fault", ["cut", "flipped", "metadata"])
def test_a_damaged_step_is_set_aside_and_blocks_no_save(tmp_path, fault):
    checkpoints = saved(tmp_path, [1, 2])
    file = max(
        (p for p in (tmp_path / "2").rglob("*") if p.is_file()), key=lambda p: p.stat().st_size
    )
    file = tmp_path / "2" / "_CHECKPOINT_METADATA" if fault == "metadata" else file
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content if fault == "flipped" else content[:100])
    with pytest.warns(SonantWarning, match=r"step 2 cannot be read.*2\.unreadable.*back to step 1"):
        assert checkpoints.restore(state(0)).step == 1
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
