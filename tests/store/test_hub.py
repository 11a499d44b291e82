"""The hub is played by a server on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

LOAD = """
import sys, time
time.sleep = lambda seconds: None  # The hub's client waits between its tries.
from sonant.errors import ModelError
from sonant.store.hub import fetch_model
for name in sys.argv[1:]:
    try:
        print(sorted(path.name for path in fetch_model(name).iterdir()))
    except ModelError as error:
        print(error)
"""


@pytest.fixture
def hub(small_wav2vec2):
    files = {path.name: path.read_bytes() for path in small_wav2vec2.iterdir()}
    repos = {
        "test/small": files | {"pytorch_model.bin": b"never fetched"},
        "test/other": files | {"config.json": b'{"model_type": "whisper"}'},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            parts = self.path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
            repo, body = repos.get("/".join(parts[:2]), {}), None
            if parts[2:3] == ["resolve"]:
                body = repo.get(parts[-1])
            elif parts[2:4] == ["tree", "main"]:  # Like some mirrors, it lists no commit.
                listing = [
                    {
                        "type": "file",
                        "path": name,
                        "size": len(data),
                        "oid": hashlib.sha1(data).hexdigest(),
                    }
                    for name, data in repo.items()
                ]
                body = json.dumps(listing).encode()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
            self.send_header("Content-Length", str(len(body or b"")))
            if not repo:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body or b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_download_refusals_and_working_offline(hub, tmp_path):
    def fetch(*names):
        endpoint = f"http://127.0.0.1:{hub.server_address[1]}"
        env = os.environ | {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path), "no_proxy": "*"}
        command = [sys.executable, "-c", LOAD, *names]
        return subprocess.check_output(command, env=env, text=True, timeout=120).splitlines()

    small, other, missing = fetch("test/small", "test/other", "test/missing")
    assert "model.safetensors" in small
    assert "pytorch_model.bin" not in small
    assert "test/other is a model of type 'whisper'" in other
    assert not [path for path in hub.requests if "other" in path and "safetensors" in path]
    assert "test/missing is neither a folder nor a model" in missing

    hub.shutdown()
    hub.server_close()
    cached, unreachable = fetch("test/small", "test/new")
    assert cached == small
    assert "Cannot reach the Hugging Face hub to download test/new" in unreachable
