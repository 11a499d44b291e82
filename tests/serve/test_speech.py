"""Speaking, through OpenAI's own client where it can make the call."""

import base64
import dataclasses
import io
import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import av
import numpy as np
import openai
import pytest
import soundfile

import sonant
from sonant.audio import resample

pytestmark = pytest.mark.xdist_group("serve")

PATH = "/v1/audio/speech"
TEXT = "Yes. Is it?"
UNKNOWN = "Sonant-Unknown-Characters"


@pytest.fixture(scope="module")
def client(running, served_voice):
    with running(served_voice, voice_name="ours") as client:
        yield client


@pytest.fixture(scope="module")
def create(client):
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key="unused", max_retries=0) as official:
        usual = {"model": "tts-1", "voice": "alloy", "input": TEXT}
        yield lambda **fields: official.audio.speech.create(**usual | fields)


@pytest.fixture(scope="module")
def expected(served_voice):
    return served_voice.speak(TEXT)


@pytest.fixture
def endless(served_voice, expected, monkeypatch):
    """The text "endless" goes on until `endless.finish` is set, and counts its sentences."""
    speak_sentences = served_voice.speak_sentences

    def sentences():
        for endless.count in itertools.count(1):
            endless.begun.set()
            yield expected
            if endless.finish.wait(0.01):
                return

    def endless(text, **options):
        return sentences() if text == "endless" else speak_sentences(text, **options)

    endless.begun, endless.finish = threading.Event(), threading.Event()
    monkeypatch.setattr(served_voice, "speak_sentences", endless)
    yield endless
    endless.finish.set()


def error_of(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status_code, error["code"], error["param"]


def assert_same_samples(actual, desired):
    np.testing.assert_allclose(actual, np.clip(desired, -1, 1), atol=2**-14)


@pytest.mark.parametrize("stopped", [True, False])
def test_a_cut_off_is_reported(create, served_voice, expected, monkeypatch, stopped):
    parts = [dataclasses.replace(expected, stopped=stopped), expected]
    monkeypatch.setattr(served_voice, "speak_sentences", lambda *_, **__: iter(parts))
    assert create().response.headers["Sonant-Stopped"] == str(stopped).lower()


@pytest.mark.parametrize("format", ["wav", "flac"])
def test_lossless_formats_hold_what_python_gives(create, expected, format):
    answer = create(response_format=format)
    samples, rate = soundfile.read(io.BytesIO(answer.content))
    assert_same_samples(samples, expected.samples)
    assert rate == expected.sample_rate
    assert answer.response.headers["content-type"] == f"audio/{format}"
    assert UNKNOWN not in answer.response.headers


def test_pcm_is_at_24_khz_whatever_the_voice(create, expected):
    samples = np.frombuffer(create(response_format="pcm").content, "<i2") / 2**15
    assert_same_samples(samples, resample(expected.samples, expected.sample_rate, 24_000))


@pytest.mark.parametrize(
    ("format", "container", "media_type"),
    [(openai.omit, "mp3", "audio/mpeg"), ("opus", "ogg", "audio/ogg"), ("aac", "aac", "audio/aac")],
)
def test_compressed_formats_with_mp3_as_default(create, expected, format, container, media_type):
    answer = create(response_format=format)
    with av.open(io.BytesIO(answer.content)) as file:
        seconds = sum(frame.samples / frame.sample_rate for frame in file.decode())
        assert (file.format.name, answer.response.headers["content-type"]) == (
            container,
            media_type,
        )
    assert seconds == pytest.approx(expected.duration, abs=0.1)


def test_speed_and_seed_act_and_other_fields_do_not(create, served_voice):
    ignored = {"model": "any", "voice": {"id": "any"}, "instructions": "Whisper."}
    answer = create(response_format="wav", speed=2, extra_body={"seed": 7}, **ignored)
    wanted = served_voice.speak(TEXT, speed=2, seed=7)
    assert_same_samples(soundfile.read(io.BytesIO(answer.content))[0], wanted.samples)


def test_null_is_the_default(client, create):
    nulls = dict.fromkeys(["speed", "seed", "response_format", "stream_format", "voice"])
    assert client.http.post(PATH, json={"input": TEXT, **nulls}).content == create().content


def test_unknown_characters_are_named_in_a_header_of_bounded_size(create):
    assert unquote(create(input="Yes 你 ☃ 你.").response.headers[UNKNOWN]) == "你☃"
    many = "".join(map(chr, range(0x4E00, 0x5200)))
    assert unquote(create(input=f"Yes {many}").response.headers[UNKNOWN]) == many[:100]


@pytest.mark.parametrize(
    ("field", "value", "says"),
    [
        ("input", " \n", "empty"),
        ("input", None, "missing"),
        ("input", ["a"], "a string"),
        ("input", "你好", "你"),
        pytest.param("input", "a" * 4_097, "--max-speech-characters", id="too long"),
        ("speed", 0.2, "from 0.25 to 4"),
        ("speed", 4.5, "from 0.25 to 4"),
        ("speed", "fast", "from 0.25 to 4"),
        ("speed", True, "from 0.25 to 4"),
        ("seed", 0.5, "whole number"),
        ("seed", -1, "seed"),
        ("seed", 10**30, "seed"),
        ("response_format", "ogg", "mp3, opus, aac, flac, wav, pcm"),
        ("stream_format", "lines", "audio, sse"),
    ],
)
def test_a_wrong_field_is_named(create, field, value, says):
    with pytest.raises(openai.BadRequestError, match=says) as caught:
        create(extra_body={field: value})
    assert caught.value.param == field


@pytest.mark.parametrize(
    "body", [b"", b"input=a", b"[]", b'{"input": "\xff"}', b'{"input": "\\ud800"}']
)
def test_a_body_that_is_no_json_object_gets_an_example(client, body):
    response = client.http.post(PATH, content=body)
    assert error_of(response) == (400, "invalid_value", None) and "Hello" in response.text


def test_a_server_says_whether_it_has_a_voice(client, start):
    mute = start()
    assert [each.http.get("/health").json()["voice"] for each in (client, mute)] == [True, False]
    assert [each["id"] for each in client.http.get("/v1/models").json()["data"]] == [
        "sonant",
        "ours",
    ]
    response = mute.http.post(PATH, json={"input": TEXT})
    assert error_of(response) == (404, "no_voice", None) and "--voice" in response.text


def test_access_control_and_the_size_limit_apply(start, served_voice):
    site = "https://app.example"
    client = start(served_voice, api_key="key", allow_origins=(site,))

    def post(text, key="key", origin=site):
        headers = {"Authorization": f"Bearer {key}", "Origin": origin}
        return client.http.post(PATH, json={"input": text}, headers=headers)

    assert post(TEXT, key="other").status_code == 401
    assert post(TEXT, origin="https://other.example").status_code == 403
    assert error_of(post("a" * 1_100_000)) == (413, "request_too_large", None)
    exposed = post(TEXT).raise_for_status().headers["access-control-expose-headers"]
    assert exposed == f"{UNKNOWN}, Sonant-Stopped, Sonant-Warning"


def test_a_long_text_holds_up_nothing_else(client, create, endless, wav, pcm, streamed_alone):
    with ThreadPoolExecutor(1) as pool:
        long = pool.submit(create, input="endless", response_format="wav")
        try:
            assert endless.begun.wait(60)
            assert client.stream([pcm.tobytes()]) == (streamed_alone(pcm), 1000)
            assert create().content and client.upload(wav).status_code == 200
            assert not long.done()
        finally:
            endless.finish.set()
        assert long.result().content


def test_a_text_holds_a_slot_until_its_client_leaves(start, served_voice, endless):
    client, body = start(served_voice, max_uploads=1), '{"input": "endless"}'
    with client.dial() as leaving:
        head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        leaving.sendall((head + body).encode())
        assert endless.begun.wait(60)
        assert client.http.post(PATH, json={"input": TEXT}).status_code == 429
    client.wait_for(uploads=0)
    count = endless.count
    assert client.http.post(PATH, json={"input": TEXT}).status_code == 200
    assert endless.count <= count + 1


def test_a_failure_ends_only_its_own_request(client, served_voice, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(served_voice, "speak_sentences", lambda *_, **__: (1 / 0 for _ in "a"))
        failed = client.http.post(PATH, json={"input": TEXT}, headers={"Connection": "close"})
    assert error_of(failed) == (500, "internal_error", None)
    assert client.http.post(PATH, json={"input": TEXT}).status_code == 200


@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_events_hold_the_parts_of_one_file(create, expected, format, tmp_path):
    answer = create(response_format=format, stream_format="sse")
    assert answer.response.headers["content-type"] == "text/event-stream"
    *deltas, done = (json.loads(x.removeprefix("data: ")) for x in answer.text.split("\n\n")[:-1])
    assert {each["type"] for each in deltas} == {"speech.audio.delta"} and len(deltas) > 1
    assert (done["type"], done["stopped"]) == ("speech.audio.done", expected.stopped)
    file = b"".join(base64.b64decode(each["audio"]) for each in deltas)
    if format == "pcm":
        whole = np.frombuffer(create(response_format="pcm").content, "<i2")
        np.testing.assert_allclose(np.frombuffer(file, "<i2"), whole, atol=1)
        return
    (path := tmp_path / f"speech.{format}").write_bytes(file)
    samples = sonant.read_audio(path, expected.sample_rate)
    assert len(samples) == pytest.approx(len(expected), abs=0.1 * expected.sample_rate)
    if format in ("flac", "wav"):
        assert_same_samples(samples, expected.samples)


def test_events_come_before_the_text_ends_and_stop_with_their_client(client, endless):
    with client.http.stream("POST", PATH, json={"input": "endless", "stream_format": "sse"}) as sse:
        assert "speech.audio.delta" in next(sse.iter_lines())
    client.wait_for(uploads=0)
    assert not endless.finish.is_set()
