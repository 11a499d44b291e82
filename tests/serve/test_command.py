"""`sonant serve` from start to SIGTERM, in this process so that it shares the compiled model."""

import json
import os
import queue
import re
import signal
import socket
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from sonant import cli
from sonant.errors import ModelError, SonantWarning
from sonant.serve import Settings, serve

pytestmark = pytest.mark.xdist_group("serve")


@pytest.fixture
def command(monkeypatch):
    """Returns the exit status. What it writes to standard error is in `command.lines`."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["sonant", "serve", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code

    run.lines = queue.Queue()
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("sonant.cli.terminal.report", lambda _, text: run.lines.put(str(text)))
    monkeypatch.setattr("sonant.cli.process.keep_freed_memory", lambda: None)
    with mock.patch("gc.freeze"), mock.patch("gc.set_threshold"):
        yield run


def test_it_is_healthy_once_warm_and_finishes_its_work_on_sigterm(
    command, client_of, served_model, wav, pcm, streamed_alone, gate, monkeypatch
):
    def load(model, **options):
        assert (model, options["beam"], options["hotwords"]) == ("a/model", 3, ["ab"])
        gate()
        return served_model

    def use(client):
        try:
            health = client.http.get("/health")
            assert (health.status_code, health.json()["status"]) == (503, "starting")
            assert client.upload(wav).status_code == 503
        finally:
            gate.open()
            assert command.lines.get(timeout=120) == f"Ready at {client.url}"
        request = client.upload_request(wav)
        with client.connect() as live, client.dial() as upload:
            live.send(pcm.tobytes())
            upload.sendall(request[:5_000])
            client.wait_for(status="ready", uploads=1, streams=1)
            assert live.ping().wait(60)  # So the audio before it has arrived.
            os.kill(os.getpid(), signal.SIGTERM)
            (*events, last), close_code = client.rest(live)
            assert (events, last["type"], close_code) == (streamed_alone(pcm), "error", 1001)
            assert client.http.get("/health").status_code == client.upload(wav).status_code == 503
            upload.sendall(request[5_000:])
            body = upload.makefile("rb").read().partition(b"\r\n\r\n")[2]
            assert json.loads(body)["text"] == served_model.transcribe(wav).text

    def use_and_stop():
        client = client_of(re.search(r"http://\S+", command.lines.get(timeout=60))[0])
        try:
            with client.http:
                use(client)
        except BaseException:
            os.kill(os.getpid(), signal.SIGTERM)
            raise

    monkeypatch.setattr("sonant.loading.load_recognizer", load)
    # A signal that comes too early or too late must fail the test, and not end the process.
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with ThreadPoolExecutor(1) as pool:
            using = pool.submit(use_and_stop)
            status = command("--port", 0, "--model", "a/model", "--beam", 3, "--hotword", "ab")
    finally:
        signal.signal(signal.SIGTERM, before)
    using.result()
    assert status == 0


def test_a_port_in_use_is_reported_before_the_model_is_looked_for(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert command("--port", port, "--model", "./none") == 2
    assert command.lines.get_nowait().startswith(f"Port {port} is in use.")


def test_a_missing_model_closes_the_port_again(command, tmp_path):
    assert command("--port", 0, "--model", tmp_path / "none") == 1
    first, last = command.lines.queue
    assert str(tmp_path / "none") in last
    socket.create_server(("127.0.0.1", int(re.search(r":(\d+)", first)[1]))).close()


def test_a_voice_is_warm_before_it_is_served_and_loads_no_recogniser(
    command, client_of, served_model, served_voice, small_voice, monkeypatch
):
    def use_and_stop():
        client = client_of(re.search(r"http://\S+", command.lines.get(timeout=60))[0])
        assert command.lines.get(timeout=120) == f"Ready at {client.url}"
        try:
            with client.http as http:
                assert spoken.call_count == 1
                assert http.get("/v1/models").json()["data"][1]["id"] == small_voice.name
                answers = [http.post("/v1/audio/speech", json={"input": t}) for t in ("a", "aaa")]
                assert [answer.status_code for answer in answers] == [200, 400]
                assert not load.called
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    spoken = mock.Mock(wraps=served_voice.speak_sentences)
    monkeypatch.setattr("sonant.Voice.speak_sentences", spoken)
    load = mock.Mock(return_value=served_model)
    monkeypatch.setattr("sonant.loading.load_recognizer", load)
    with ThreadPoolExecutor(1) as pool:
        using = pool.submit(use_and_stop)
        status = command("--port", 0, "--voice", small_voice, "--max-speech-characters", 2)
    using.result()
    assert status == 0


def test_a_recogniser_on_demand_is_loaded_once_and_again_after_a_failure(
    start, served_model, served_voice, wav, pcm, streamed_alone
):
    load = mock.Mock(side_effect=[ModelError("No /private/path."), served_model])
    client = start(served_voice, model=load)
    assert client.http.get("/v1/models").json()["data"][0]["languages"] == []
    with pytest.warns(SonantWarning, match="/private/path"):
        refused = client.upload(wav)
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "no_recognizer")
    assert "private" not in refused.text
    with ThreadPoolExecutor(2) as pool:
        uploads = pool.map(client.upload, [wav, wav])
        assert client.stream([pcm.tobytes()]) == (streamed_alone(pcm), 1000)
    assert {each.json()["text"] for each in uploads} == {served_model.transcribe(wav).text}
    assert load.call_count == 2


def test_a_voice_as_the_model_is_pointed_to_its_option(command, small_voice):
    assert command("--port", 0, "--model", small_voice) == 1
    assert "--voice" in command.lines.queue[-1]


def test_swapped_loaders_are_named(served_model, served_voice):
    with pytest.raises(ModelError, match="Pass it as `load_voice`"):
        serve(lambda: served_voice, Settings(port=0))
    with pytest.raises(ModelError, match="Pass it as `load`"):
        serve(lambda: served_model, Settings(port=0), load_voice=lambda: served_model)


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setattr("sonant.serve.find_spec", lambda name: None)
    assert command() == 2 and "sonant[serve]" in command.lines.get_nowait()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--port", 70_000),
        ("--host", ""),
        ("--max-streams", 0),
        ("--max-speech-characters", 0),
        ("--idle-seconds", "nan"),
        ("--allow-origin", "example.org"),
        ("--api-key", "two words"),
    ],
)
def test_a_wrong_option_is_named(command, option, value):
    assert command(option, value) == 2 and option in command.lines.get_nowait()


def test_an_empty_key_does_not_leave_the_server_open(command):
    os.environ["SONANT_API_KEY"] = ""
    assert command() == 2 and "SONANT_API_KEY" in command.lines.get_nowait()
