"""Realtime transcription sessions, through OpenAI's own client, with every event validated."""

import base64
import json
import socket
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydantic
import pytest
import soundfile
from openai.types.realtime import RealtimeServerEvent
from websockets.exceptions import InvalidStatus

import sonant
from sonant.serve.realtime_settings import AudioFormat, InputSettings

pytestmark = pytest.mark.xdist_group("serve")

EVENT, PATH = pydantic.TypeAdapter(RealtimeServerEvent), "/v1/realtime"
COMPLETED = "conversation.item.input_audio_transcription.completed"


@contextmanager
def session(client, **settings):
    with (
        client.official() as official,
        official.realtime.connect(extra_query={"intent": "transcription"}) as connection,
    ):
        connection.session.update(session={"type": "transcription", "audio": {"input": settings}})
        created, updated = until(connection, "session.updated")
        assert created.type == "session.created"
        yield connection, updated.session.audio.input


def until(connection, kind):
    events = []
    while not events or events[-1].type != kind:
        events.append(EVENT.validate_json(connection.recv_bytes()))
        assert events[-1].type in (kind, "session.created") or events[-1].type != "error", events
    return events


def append(connection, samples):
    for part in np.array_split(samples, 5):
        connection.input_audio_buffer.append(audio=base64.b64encode(part.tobytes()).decode())


def text_of(model, samples, rate=24_000, **options):
    live = model.stream(sample_rate=rate, **options)
    return [each.text for each in live.push(samples) + live.finish() if each.type == "final"]


@pytest.mark.filterwarnings("ignore:.*got no words")
def test_pauses_end_turns_and_hints_take_effect(start, pcm):
    model = sonant.load(Path(__file__).parents[1] / "store" / "parakeet-tdt")
    samples = np.tile(np.r_[pcm, np.zeros(48_000, "<i2")], 2)
    expected = text_of(model, samples, pause_seconds=0.5, language="ru")
    settings = {
        "transcription": {"model": "whisper-1", "language": "ru-RU"},
        "turn_detection": {"type": "server_vad", "silence_duration_ms": 500},
    }
    with session(start(model=model), **settings) as (connection, used):
        assert used.transcription.language == "ru" and used.format.rate == 24_000
        append(connection, samples)
        first, second = (until(connection, COMPLETED) for _ in range(2))
    assert [first[-1].transcript, second[-1].transcript] == expected != text_of(model, samples)
    kinds = [each.type.rpartition(".")[2] for each in second]
    order = ["speech_started", "delta", "speech_stopped", "committed", "added", "done", "completed"]
    assert list(dict.fromkeys(kinds)) == order
    assert second[-4].previous_item_id == first[-1].item_id != second[0].item_id
    assert second[0].audio_start_ms > first[-5].audio_end_ms


def test_without_turn_detection_a_commit_ends_a_turn_and_a_clear_drops_it(
    client, served_model, pcm
):
    with session(client, turn_detection=None) as (connection, used):
        append(connection, pcm[::-1].copy().view("u1")[:-1])
        connection.input_audio_buffer.clear()
        until(connection, "input_audio_buffer.cleared")
        connection.input_audio_buffer.commit(event_id="early")
        [refusal] = until(connection, "error")
        append(connection, pcm)
        connection.input_audio_buffer.commit()
        *events, completed = until(connection, COMPLETED)
    assert used.turn_detection is None
    assert (refusal.error.code, refusal.error.event_id) == (
        "input_audio_buffer_commit_empty",
        "early",
    )
    deltas = [each.delta for each in events if each.type.endswith("delta")]
    assert "".join(deltas) == completed.transcript == " ".join(text_of(served_model, pcm))
    assert len(deltas) > 1 and completed.usage.seconds == pytest.approx(len(pcm) / 24_000, 0.01)


@pytest.mark.parametrize(("kind", "subtype"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_g711_is_decoded_as_libsndfile_does(kind, subtype, tmp_path):
    (path := tmp_path / "call.raw").write_bytes(codes := bytes(range(256)))
    expected, _ = soundfile.read(path, dtype="<i2", samplerate=8_000, channels=1, subtype=subtype)
    assert AudioFormat(kind).to_pcm(codes) == expected.tobytes()


def test_a_wrong_event_is_answered_and_garbage_ends_the_session(client):
    wrong = [
        {"type": "response.create"},
        {"type": "input_audio_buffer.append", "audio": "!"},
        {"type": "session.update", "session": {"type": "realtime"}},
        {"type": "session.update", "session": {"audio": {"input": {"format": {"rate": 5}}}}},
    ]
    for garbage in ("{", b"\xff\0", "[]"):
        with client.connect(path=PATH) as live:
            for message in (*map(json.dumps, wrong), garbage):
                live.send(message)
            (_, *errors), close_code = client.rest(live)
        codes = [EVENT.validate_python(each).error.code for each in errors]
        assert (codes, close_code) == (["invalid_value"] * 4 + ["invalid_message"], 1007)


def test_the_key_and_the_limits_hold(start, pcm):
    client = start(api_key="k", max_streams=1, max_stream_seconds=1)
    with pytest.raises(InvalidStatus, match="401"), client.connect(path=PATH):
        pass
    offers = {"path": PATH, "subprotocols": ["realtime", "openai-insecure-api-key.k"]}
    with client.connect(**offers) as vanishing:
        vanishing.recv(60)
        with client.connect(**offers) as second:
            assert client.rest(second)[1] == 1013
        vanishing.socket.shutdown(socket.SHUT_RDWR)
    client.wait_for(streams=0)
    with client.connect(**offers) as live:
        audio = base64.b64encode(pcm.tobytes()).decode()
        live.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        events, close_code = client.rest(live)
    assert (events[-2]["type"], close_code) == (COMPLETED, 4413)


def test_an_update_keeps_what_it_does_not_name_but_one_language_replaces_another():
    settings = InputSettings()
    for fields in ({"language": "de", "prompt": "Sonant"}, {"languages": ["fr"]}):
        settings = settings.updated({"audio": {"input": {"transcription": fields}}})
    assert settings.hints == ("", ("fr",), "Sonant", ())
