"""PyTorch's checkpoints are read without running them. `torch.save` writes the test files."""

import collections
import json
import os
import pickle
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import sonant
from sonant.errors import ModelError
from sonant.weights.pickled import find_tensors
from sonant.weights.tensors import is_cut_short

FORMATS = {
    "zip": {},
    "protocol 4": {"pickle_protocol": 4},
    "legacy": {"_use_new_zipfile_serialization": False},
}
each_format = pytest.mark.parametrize("options", FORMATS.values(), ids=FORMATS)


@each_format
def test_every_kind_of_tensor_is_read(tmp_path, options):
    whole = torch.arange(60.0).reshape(3, 4, 5)
    state = torch.nn.BatchNorm1d(3).state_dict() | {
        "whole": whole,
        "shared": whole[1:, ::2].permute(2, 0, 1),
        "repeated": whole[0, 0].expand(4, 5),
        "half": whole.half(),
        "bfloat16": whole.bfloat16(),
        "empty": whole[:0],
        "parameter": torch.nn.Parameter(whole + 1),
    }
    torch.save(state, tmp_path / "a.bin", **options)
    found = find_tensors(tmp_path / "a.bin")
    assert list(found) == list(state)
    for name, tensor in state.items():
        np.testing.assert_array_equal(found[name].read().astype("f"), tensor.detach().float())


@pytest.mark.parametrize("num_shards", [1, 2])
def test_a_model_with_only_a_pickle_is_the_same_model(small_wav2vec2, tmp_path, num_shards):
    folder = shutil.copytree(small_wav2vec2, tmp_path / "model")
    state = safetensors.torch.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {key: f"pytorch_model-{n % 2}-of-2.bin" for n, key in enumerate(state)}
    if num_shards == 1:
        files = dict.fromkeys(state, "pytorch_model.bin")
    else:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        torch.save({key: state[key] for key in state if files[key] == file}, folder / file)
    clips = list(np.random.default_rng(0).normal(size=(2, 8_000)).astype("f"))
    ours, theirs = (
        sonant.load(each).log_probs(clips, sample_rate=16_000) for each in (folder, small_wav2vec2)
    )
    np.testing.assert_array_equal(ours, theirs)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@each_format
def test_anything_but_tensors_is_refused_and_never_run(tmp_path, options):
    path, tensor = tmp_path / "a.bin", torch.ones(2)
    for content, named in [
        ({"a": tensor, "b": MakesAFolder(tmp_path / "ran")}, r"the object '\w+\.mkdir'"),
        (torch.nn.Linear(1, 1), "the object 'torch.nn.modules.linear.Linear'"),
        ({"a": tensor, "epoch": 3}, "'epoch', which is not a tensor"),
        ({"model": collections.OrderedDict(a=tensor)}, "'model', which is not a tensor"),
        ({(1, 2): tensor}, "a key that is not text"),
        ([tensor], "something other than a dict"),
    ]:
        torch.save(content, path, **options)
        with pytest.raises(ModelError, match=f"a.bin holds {named}, .* Nothing in it was run"):
            find_tensors(path)
    path.write_bytes(pickle.dumps(MakesAFolder(tmp_path / "ran")))
    with pytest.raises(ModelError, match="mkdir"):
        find_tensors(path)
    assert not (tmp_path / "ran").exists()


@each_format
def test_a_damaged_file_gets_a_message_or_is_read(tmp_path, options):
    path, rng = tmp_path / "a.bin", np.random.default_rng(0)
    torch.save({"a": torch.ones(4, 100), "b": torch.ones(3)}, path, **options)
    whole = path.read_bytes()
    assert not is_cut_short(path)
    path.write_bytes(whole[:-40])
    assert is_cut_short(path)
    refused = 0
    for _ in range(300):
        changed = np.frombuffer(whole, np.uint8).copy()
        changed[rng.integers(-500, 500, 2)] = rng.integers(256, size=2)
        path.write_bytes(changed)
        try:
            [each.read() for each in find_tensors(path).values()]
        except ModelError:
            refused += 1
    assert refused > 50
