"""Too little memory, in each of the ways that a system limits it."""

import json
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import sonant
from sonant.errors import ModelError
from sonant.store import load_pretrained, memory

GB = 10**9
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has this limit")


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A folder whose header tells of 600 million weights, on a machine with 64 GB free."""
    folder = shutil.copytree(Path(__file__).parent / "parakeet-tdt", tmp_path / "large")
    header = json.dumps({"__metadata__": {"format": "pt"}, "a": {"shape": [600, 10**6]}}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    set_free(monkeypatch, 64 * GB)
    monkeypatch.setattr(memory, "_PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "groups")
    return folder


def set_free(monkeypatch, available, swap=0):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=swap))


def test_a_model_is_refused_before_it_is_read_by_what_its_precision_needs(large, monkeypatch):
    set_free(monkeypatch, 2 * GB)
    message = r"not enough memory for .*large: in float32 .* 2\.60 GB .* 2\.00 GB is free.*int8"
    with pytest.raises(ModelError, match=message):
        sonant.load(large, precision="float32")
    with pytest.raises(ModelError, match=message):
        load_pretrained(large)
    memory.check_memory("it", large, "int8")
    set_free(monkeypatch, 2 * GB, swap=GB)
    memory.check_memory("it", large, "float32")


@linux
@pytest.mark.parametrize(
    ("line", "root", "limit", "used"),
    [
        ("0::/jobs/mine", "", "memory.max", "anon"),
        ("4:memory:/jobs/mine", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
@pytest.mark.parametrize("limited", ["", "jobs", "jobs/mine"])
def test_the_limit_of_a_control_group(large, tmp_path, line, root, limit, used, limited):
    (tmp_path / "cgroup").write_text(f"9:cpu:/other\n{line}\n")
    for group in ("", "jobs", "jobs/mine"):
        folder = tmp_path / "groups" / root / group
        folder.mkdir(parents=True)
        (folder / limit).write_text(f"{2 * GB}\n" if group == limited else "max\n")
        (folder / "memory.stat").write_text(f"file {GB}\n{used} {GB // 2}\n")
    memory.check_memory("it", large, "int8")
    with pytest.raises(ModelError, match=r"1\.50 GB is left of this container's or job's limit"):
        memory.check_memory("it", large, "float32")


@linux
def test_the_limit_of_the_address_space(large, monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (5 * GB, 5 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(vms=4 * GB))
    with pytest.raises(ModelError, match=r"1\.00 GB is left .* Raise ulimit -v"):
        memory.check_memory("it", large, "float32")
