"""Downloading a model. A server on loopback stands in for the hub."""

import errno
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers
from huggingface_hub import constants, file_download, hf_api

import sonant
from sonant.errors import ModelError, SonantWarning
from sonant.store.locate import locate
from sonant.weights import hub_client
from sonant.weights.download import cached_model, fetch_file

NAME = "test/small"
OURS = Path(__file__).parents[1] / "store" / "format-1"
PARAKEET = OURS.with_name("parakeet-tdt")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.requests.append(path)
        parts = path.removeprefix("/api/models").strip("/").split("/")
        status, code, body = 200, None, b""
        if fault := next((each for end, each in hub.faults.items() if path.endswith(end)), None):
            if fault == "hang":
                return hub.is_closing.wait()
            if fault == "cut":
                body = hub.files[parts[-1]]
            else:
                status, code = fault
        elif "/".join(parts[:2]) != NAME:
            status, code = 401, "RepoNotFound"
        elif parts[3:4] and parts[3] not in ("main", "v1", hub.commit, hub.earlier):
            status, code = 404, "RevisionNotFound"
        elif parts[2:3] == ["resolve"] and (name := "/".join(parts[4:])) in hub.files:
            body = hub.files[name]
        elif parts[2] == "tree" and parts[3] != hub.commit:
            # Like some mirrors, it does not list the commit of its main branch.
            listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in hub.files]
            body = json.dumps(listing).encode()
        else:
            status, code = 404, "EntryNotFound"
        self.send_response(status)
        is_earlier = hub.earlier in parts or "v1" in parts
        self.send_header("X-Repo-Commit", hub.earlier if is_earlier else hub.commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        if code:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        body = body[: len(body) // 2] if fault == "cut" else body
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(small_wav2vec2, tmp_path, monkeypatch, offline):
    """`faults` has the status and error code, "hang" or "cut", for paths by how they end.

    The tag `v1` names the commit `earlier`.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {path.name: path.read_bytes() for path in small_wav2vec2.iterdir()}
        server.requests, server.faults, server.is_closing = [], {}, threading.Event()
        server.commit, server.earlier = "a" * 40, None
        endpoint = f"http://127.0.0.1:{server.server_address[1]}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # Between the client's tries.
        monkeypatch.setenv("no_proxy", "*")
        huggingface_hub.close_session()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.is_closing.set()
        server.shutdown()
        huggingface_hub.close_session()


def go_offline():
    constants.HF_HUB_OFFLINE = True  # The fixture puts it back.


def names(folder):
    return {path.name for path in folder.iterdir()}


def fetch_as_another_tool(*files):
    (folder,) = {Path(huggingface_hub.hf_hub_download(NAME, name)).parent for name in files}
    return folder


@pytest.mark.parametrize("lacking", [None, "tokenizer_config.json", "processor_config.json"])
def test_a_model_is_downloaded_once_whichever_optional_files_it_has(hub, lacking):
    hub.files.pop(lacking, None)
    hub.files |= {"special_tokens_map.json": b"{}", "added_tokens.json": b"{}"}
    expected = set(hub.files)
    hub.files["pytorch_model.bin"] = b"never fetched"
    folder = locate(NAME)
    assert names(folder) == expected
    hub.requests.clear()
    assert locate(NAME) == folder
    assert not hub.requests


def test_another_kind_of_model_is_refused_before_its_weights_are_downloaded(hub):
    hub.files["config.json"] = b'{"model_type": "bert"}'
    with pytest.raises(ModelError, match="test/small is a model of type 'bert'"):
        locate(NAME)
    assert not [path for path in hub.requests if "safetensors" in path]


@pytest.mark.filterwarnings("error::sonant.errors.SonantWarning")
def test_a_cache_that_transformers_filled_works_offline(hub):
    del hub.files["tokenizer_config.json"]
    transformers.Wav2Vec2FeatureExtractor.from_pretrained(NAME)
    transformers.Wav2Vec2CTCTokenizer.from_pretrained(NAME)
    folder = fetch_as_another_tool("config.json", "model.safetensors")
    go_offline()
    assert locate(NAME) == folder


def test_a_model_of_ours_that_another_tool_fetched_needs_no_network(hub):
    hub.files = {path.name: path.read_bytes() for path in OURS.iterdir()}
    folder = fetch_as_another_tool(*hub.files)
    hub.requests.clear()
    assert locate(NAME) == folder
    assert not hub.requests


@pytest.mark.parametrize("name", ["tokenizer_config.json", "vocab.json", "model.safetensors"])
def test_an_interrupted_download_is_not_whole_and_is_finished_later(hub, name):
    fetch_as_another_tool(*hub.files.keys() - {name})
    hub.faults[name] = 503, None
    with pytest.raises(ModelError, match="server error"):
        locate(NAME)
    hub.faults[""] = 503, None
    with pytest.raises(ModelError, match="server error"):
        locate(NAME)
    hub.faults.clear()
    assert names(locate(NAME)) == set(hub.files)


def test_a_cache_without_its_processor_is_not_whole(hub):
    fetch_as_another_tool(*hub.files.keys() - {"processor_config.json"})
    go_offline()
    with pytest.raises(ModelError, match="offline mode is on"):
        locate(NAME)


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_cached_model_loads_while_the_hub_is_down(hub, status):
    folder = fetch_as_another_tool(*hub.files)
    hub.faults[""] = status, None
    hub.requests.clear()
    assert locate(NAME) == folder
    assert len(hub.requests) == 1
    (folder / "tokenizer_config.json").unlink()
    with pytest.warns(SonantWarning, match="has no tokenizer_config.json"):
        assert locate(NAME) == folder


def test_a_cached_model_is_completed_at_its_own_commit(hub):
    folder = fetch_as_another_tool(*hub.files)
    hub.files["special_tokens_map.json"] = b"{}"
    hub.commit, hub.earlier = "b" * 40, hub.commit
    assert locate(NAME) == folder
    assert names(folder) == set(hub.files)


@pytest.mark.parametrize("stage", ["", "tree/main", "model.safetensors"])
@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (403, "GatedRepo", "it is gated. Accept its terms"),
        (403, None, r"denied access \(HTTP 403\)"),
        (429, None, "rate limit"),
        (500, None, r"server error \(HTTP 500\)"),
        (503, None, r"server error \(HTTP 503\)"),
    ],
)
def test_each_answer_of_the_hub_has_its_own_message(hub, stage, status, code, message):
    hub.faults[stage] = status, code
    with pytest.raises(ModelError, match=message) as caught:
        locate(NAME)
    assert "spelling" not in str(caught.value)


def test_a_wrong_name(hub):
    with pytest.raises(ModelError, match=r"test/missing is not a folder.*no such model.*spelling"):
        locate("test/missing")
    with pytest.raises(ModelError, match="not a valid hub id"):
        locate("test/two--dashes")
    del hub.files["config.json"]
    with pytest.raises(ModelError, match=r"its repository has no config\.json"):
        locate(NAME)


def test_a_timeout_and_no_network(hub, monkeypatch):
    monkeypatch.setattr(hub_client, "_TIMEOUT_SECONDS", 0.05)
    hub.faults[""] = "hang"
    with pytest.raises(ModelError, match="timed out"):
        locate(NAME)
    monkeypatch.setattr(hub_client, "_TIMEOUT_SECONDS", 10)
    hub.shutdown()
    hub.socket.close()
    with pytest.raises(ModelError, match=r"the connection to http://127\.0\.0\.1:\d+ failed"):
        locate(NAME)


@pytest.mark.parametrize(
    ("number", "message"), [(errno.ENOSPC, "is full"), (errno.EROFS, "cannot be written")]
)
def test_a_cache_that_cannot_take_the_model(hub, monkeypatch, number, message):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(file_download, "http_get", fail)
    with pytest.raises(ModelError, match=f"{message}.*HF_HOME"):
        locate(NAME)


@pytest.fixture
def parakeet_hub(hub):
    hub.files = {path.name: path.read_bytes() for path in PARAKEET.iterdir()}
    return hub


def test_a_parakeet_comes_with_its_tokenizer(parakeet_hub):
    assert names(locate(NAME)) == names(PARAKEET)


def test_a_parakeet_that_transformers_fetched_needs_no_request(parakeet_hub):
    transformers.ParakeetFeatureExtractor.from_pretrained(NAME)
    folder = fetch_as_another_tool("config.json", "model.safetensors")
    assert cached_model(NAME) is None
    fetch_as_another_tool("tokenizer.json")
    parakeet_hub.requests.clear()
    assert locate(NAME) == folder
    assert not parakeet_hub.requests


def test_a_model_that_cannot_be_pretrained_is_refused_before_its_weights(parakeet_hub, tmp_path):
    with pytest.raises(ModelError, match="Parakeet"):
        sonant.pretrain("missing.jsonl", tmp_path / "run", init=NAME)
    assert {path.rpartition("/")[2] for path in parakeet_hub.requests} == {"config.json"}


def test_a_revision_is_fetched_once_and_leaves_the_main_branch_alone(hub):
    hub.earlier = "b" * 40
    assert [locate(name).name[0] for name in (f"{NAME}@v1", NAME)] == ["b", "a"]
    with pytest.raises(ModelError, match="no such branch, tag or commit"):
        locate(f"{NAME}@v2")
    go_offline()
    revisions = "v1", hub.earlier, "main"
    assert [locate(f"{NAME}@{each}").name[0] for each in revisions] == ["b", "b", "a"]


def test_a_transfer_that_is_cut_off_says_so_and_leaves_no_part(hub):
    hub.faults["model.safetensors"] = "cut"
    with pytest.raises(ModelError, match=r"was cut off\. Check the connection, and run this again"):
        locate(NAME)
    assert cached_model(NAME) is None
    hub.faults.clear()
    assert (locate(NAME) / "model.safetensors").read_bytes() == hub.files["model.safetensors"]


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("share", [0, 0.01, 0.99])
def test_a_cached_file_that_is_cut_short_is_fetched_again(parakeet_hub, name, share):
    path, whole = locate(NAME) / name, parakeet_hub.files[name]
    path.write_bytes(whole[: int(share * len(whole))])
    assert cached_model(NAME) is None
    go_offline()
    with pytest.raises(ModelError, match=f"cached {name} is cut short.*Unset HF_HUB_OFFLINE"):
        locate(NAME)
    constants.HF_HUB_OFFLINE = False
    assert (locate(NAME) / name).read_bytes() == whole


def test_a_large_file_shows_its_size_and_progress_in_lines(hub, capsys, monkeypatch):
    hub.files["onnx/model.onnx"] = bytes(3_000_000)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1_000_000)
    monkeypatch.setattr(hub_client, "_SECONDS_BETWEEN_LINES", 0)
    locate(NAME)
    fetch_file(NAME, "onnx/model.onnx")
    out, err = capsys.readouterr()
    line = r"Downloading test/small \(onnx/model.onnx\): ([\d.]+) ?M?B of 3.00 ?MB(, \S+ left)?"
    shown = [re.fullmatch(line, each)[1] for each in err.removesuffix("\n").split("\n")]
    assert (out, shown) == ("", ["0.00", "1.00", "2.00", "3.00"])


def test_a_cached_file_needs_no_network_and_no_slow_import(hub, tmp_path):
    hub.files["onnx/model.onnx"] = b"a graph"
    assert fetch_file(NAME, "onnx/model.onnx").read_bytes() == b"a graph"
    with pytest.raises(ModelError, match=r"its repository has no other\.onnx"):
        fetch_file(NAME, "other.onnx")
    script = f"""
import sys
from sonant.weights.download import fetch_file
assert fetch_file("{NAME}", "onnx/model.onnx").read_bytes() == b"a graph"
assert not {{"jax", "huggingface_hub.file_download"}} & set(sys.modules)
"""
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_whisper_gets_its_generation_config_beside_a_vocab_json(hub):
    hub.files = {path.name: path.read_bytes() for path in OURS.with_name("whisper").iterdir()}
    hub.files["vocab.json"] = b"{}"
    fetch_as_another_tool(
        "config.json", "tokenizer.json", "processor_config.json", "model.safetensors"
    )
    assert "generation_config.json" in names(locate(NAME))


def test_a_model_with_only_a_pickle_is_downloaded_once(hub, small_wav2vec2):
    torch.save(safetensors.torch.load(hub.files.pop("model.safetensors")), file := io.BytesIO())
    hub.files["pytorch_model.bin"] = file.getvalue()
    folder = locate(NAME)
    assert "pytorch_model.bin" in names(folder)
    hub.requests.clear()
    assert locate(NAME) == folder
    assert not hub.requests
    ours, theirs = (sonant.load(each).network.head.weight for each in (folder, small_wav2vec2))
    assert (ours == theirs).all()
