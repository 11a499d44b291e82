"""Uploads, through OpenAI's own client where it can make the call."""

import errno
import io
import itertools
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import av
import numpy as np
import openai
import pytest
import soundfile
from openai.types.audio import TranscriptionVerbose

import sonant
from sonant.records import Segment, Transcript, Word
from sonant.serve.queues import BatchQueue
from sonant.serve.transcriptions import transcription_response

pytestmark = pytest.mark.xdist_group("serve")


def error_of(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status_code, error["code"]


@pytest.fixture(scope="module")
def official(client):
    with client.official() as official:
        yield official


@pytest.fixture
def submitted(monkeypatch):
    """A semaphore that counts the uploads that have joined a queue."""
    count, submit = threading.Semaphore(0), BatchQueue.submit
    monkeypatch.setattr(
        BatchQueue, "submit", lambda *arguments: count.release() or submit(*arguments)
    )
    return count


@pytest.fixture
def batches(served_model, monkeypatch, gate):
    """The names in each batch that the model is given. The first is held at the gate."""
    names, transcribe_all = [], served_model.transcribe_all

    def watched(utterances, progress):
        names.append([each.id for each in utterances])
        if len(names) == 1:
            gate()
        if "cursed.wav" in names[-1]:
            raise ZeroDivisionError("/a/path/on/the/server")
        return transcribe_all(utterances, progress=progress)

    monkeypatch.setattr(served_model, "transcribe_all", watched)
    return names


def test_every_format_with_the_official_client(official, served_model, wav):
    def create(**options):
        return official.audio.transcriptions.create(file=wav, model="whisper-1", **options)

    expected = served_model.transcribe(wav)
    assert len(expected.words) > 1
    assert create(language="en", temperature=0.2).text == expected.text
    for format in ("text", "srt", "vtt"):
        assert create(response_format=format) == sonant.format_words(expected, format)
    verbose = create(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    timed = [[(w.word, w.start, w.end) for w in each.words] for each in (verbose, expected)]
    assert timed[0] == timed[1] and verbose.duration == expected.duration
    assert " ".join(segment.text for segment in verbose.segments) == expected.text
    assert create(response_format="verbose_json", language="fr").language == "unknown"


def test_models_are_listed_and_retrieved(start):
    with start(model_name="an/id").official() as official:
        assert list(official.models.list()) == [official.models.retrieve("an/id")]
        with pytest.raises(openai.NotFoundError, match="has an/id"):
            official.models.retrieve("whisper-1")


def test_text_is_streamed_as_it_is_known(official, served_model, write_wav, gate, monkeypatch):
    path, transcribe_all = write_wav(50), served_model.transcribe_all
    expected = served_model.transcribe(path)

    def held(utterances, on_segment, **options):
        return transcribe_all(utterances, on_segment=lambda x: on_segment(x) or gate(), **options)

    monkeypatch.setattr(served_model, "transcribe_all", held)
    events = official.audio.transcriptions.create(file=path, model="any", stream=True)
    assert (first := next(events)).delta == expected.segments[0].text and first.duration == 50
    gate.open()
    *deltas, done = events
    assert first.delta + "".join(each.delta for each in deltas) == done.text == expected.text


def test_a_streamed_upload_reports_its_faults_and_frees_its_slot(
    client, served_model, wav, gate, monkeypatch
):
    def failing(utterances, on_segment, **_):
        on_segment(Segment.from_words([Word("a", 0, 1, 1)]))
        gate()
        raise ZeroDivisionError("private")

    assert error_of(client.upload(b"not audio", stream="true")) == (400, "invalid_audio")
    monkeypatch.setattr(served_model, "transcribe_all", failing)
    form = {"files": {"file": wav.read_bytes()}, "data": {"stream": "true"}}
    with client.http.stream("POST", "/v1/audio/transcriptions", **form) as vanishing:
        assert "transcript.text.delta" in next(vanishing.iter_lines())
    client.wait_for(uploads=0)
    gate.open()
    text = client.upload(wav, stream="true").text
    assert "internal_error" in text.split("\n\n")[-2] and "private" not in text


def test_playback_is_what_was_transcribed_within_the_same_limits(client, start, wav, tmp_path):
    def post(client, content):
        return client.http.post("/v1/audio/playback", files={"file": ("a.wav", content)})

    (webm := tmp_path / "a.webm").write_bytes(post(client, wav.read_bytes()).content)
    given, played = (sonant.read_audio(each, 16_000) for each in (wav, webm))
    assert abs(np.correlate(played[: len(given)], given[400:-400]).argmax() - 400) <= 16
    assert error_of(post(client, b"not audio")) == (400, "invalid_audio")
    assert error_of(post(start(max_upload_seconds=1), wav.read_bytes())) == (413, "audio_too_long")


def test_segments_end_at_long_pauses_and_before_ten_seconds():
    starts = [0, 0.5, 3, *(3.5 + n / 2 + 0.3 * (n >= 14) for n in range(25))]
    words = tuple(Word(str(n), start, start + 0.4, 0.5) for n, start in enumerate(starts))
    body = transcription_response(Transcript(None, 20, "", words), "verbose_json").body
    segments = TranscriptionVerbose.model_validate_json(body).segments
    assert [each.start for each in segments] == [0, 3, 10.8]
    assert " ".join(each.text for each in segments).split() == [word.word for word in words]


@pytest.mark.parametrize(
    "options",
    [
        {"response_format": "xml"},
        {"timestamp_granularities": ["letter"]},
        {"stream": True, "response_format": "srt"},
        {"prompt": "a" * 16_001},
        {"keywords": ["a"] * 1_001},
    ],
)
def test_a_wrong_field_is_named(official, wav, options):
    with pytest.raises(openai.BadRequestError) as caught:
        official.audio.transcriptions.create(file=wav, model="any", **options)
    assert (
        caught.value.param == next(iter(options)) and caught.value.type == "invalid_request_error"
    )


@pytest.mark.parametrize("content", [b"", b"not audio" * 50, b"#EXTM3U\nother.wav\n"])
def test_a_bad_file_is_called_by_the_clients_name_and_leaves_nothing(
    client, content, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    response = client.upload(content, name="../<b>é.wav")
    assert error_of(response) == (400, "invalid_audio")
    assert response.json()["error"]["message"].startswith("../<b>é.wav ")
    assert str(tmp_path) not in response.text and not list(tmp_path.iterdir())


def test_wrong_calls_have_the_same_shape(client):
    post, path = client.http.post, "/v1/audio/transcriptions"
    for missing in ("/docs", "/openapi.json", "/page/none.js", "/v1/audio"):
        assert error_of(client.http.get(missing)) == (404, "not_found")
    assert error_of(wrong := client.http.get(path)) == (405, "method_not_allowed")
    assert wrong.headers["allow"] == "POST"
    for response in (
        post(path, json={"file": "a.wav"}),
        post(path, data={"file": "a.wav"}),
        post(path, content=b"garbage", headers={"Content-Type": "multipart/form-data; boundary=x"}),
        post(path, files=[("file", b"one"), ("file", b"two")]),
        post("/v1/subtitles", content=b"\xff{"),
        post("/v1/subtitles", json={"format": "srt", "duration": -1, "words": []}),
    ):
        assert error_of(response) == (400, "invalid_value")


def test_size_is_limited_whether_it_is_stated_or_not(start, wav):
    client = start(max_upload_mb=0.5)
    assert error_of(client.upload(bytes(8_000_000))) == (413, "request_too_large")
    chunks = itertools.chain(
        [b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'],
        [bytes(100_000)] * 6,
    )
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    response = client.http.post("/v1/audio/transcriptions", content=chunks, headers=headers)
    assert error_of(response) == (413, "request_too_large")
    assert client.upload(wav).status_code == 200


@pytest.mark.parametrize("format", ["FLAC", "OGG"])  # Only the first states its length.
def test_duration_is_limited_before_the_model_runs(start, write_wav, pcm, batches, gate, format):
    client, file = start(max_upload_seconds=1), io.BytesIO()
    gate.open()
    soundfile.write(file, pcm, 16_000, format=format)
    assert error_of(client.upload(file.getvalue())) == (413, "audio_too_long") and not batches
    assert client.upload(write_wav(1)).status_code == 200


def test_a_full_disk_is_reported(client, wav, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfileobj", fail)
    assert error_of(client.upload(wav)) == (507, "insufficient_storage")


def test_waiting_uploads_share_a_batch_and_the_queue_is_limited(
    start, served_model, write_wav, batches, gate, submitted
):
    client, paths = start(max_uploads=4), [write_wav(seconds) for seconds in (2, 1.5, 3, 4)]
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(client.upload, paths[0])]
        gate.wait_until_reached()
        answers += [pool.submit(client.upload, path) for path in paths[1:]]
        assert all(submitted.acquire(timeout=60) for _ in paths)
        assert error_of(full := client.upload(paths[0])) == (429, "rate_limit_exceeded")
        gate.open()
        texts = [each.result().json()["text"] for each in answers]
    assert texts == [served_model.transcribe(path).text for path in paths]
    assert [len(batch) for batch in batches] == [1, 3] and "retry-after" in full.headers


def test_a_fault_in_one_upload_spares_its_batch(client, wav, batches, gate, submitted):
    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(client.upload, wav)
        gate.wait_until_reached()
        cursed, mate = (pool.submit(client.upload, wav, name) for name in ("cursed.wav", "b.wav"))
        assert all(submitted.acquire(timeout=60) for _ in range(3))
        gate.open()
    assert len(batches[1]) == 2 and mate.result().json() == first.result().json()
    assert error_of(cursed.result()) == (500, "internal_error")
    assert "/a/path" not in cursed.result().text


def test_a_queued_upload_is_dropped_with_its_client(client, wav, batches, gate, submitted):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(client.upload, wav, "first.wav")
        gate.wait_until_reached()
        with client.dial() as vanishing:
            vanishing.sendall(client.upload_request(wav))
            assert all(submitted.acquire(timeout=60) for _ in range(2))
        client.wait_for(uploads=1)
        gate.open()
    client.upload(wav, "last.wav")
    assert batches == [["first.wav"], ["last.wav"]]


def test_a_long_upload_holds_up_nobody_and_ends_with_its_client(
    client, served_model, write_wav, wav, pcm, streamed_alone, gate, monkeypatch
):
    reports, transcribe_all = [], served_model.transcribe_all

    def watched(utterances, progress):
        def report(*arguments):
            reports.append(arguments)
            gate()
            progress(*arguments)

        return transcribe_all(utterances, progress=report)

    monkeypatch.setattr(served_model, "transcribe_all", watched)
    long = write_wav(50)
    with client.dial() as vanishing:
        vanishing.sendall(client.upload_request(long))
        gate.wait_until_reached()
        assert client.upload(wav).status_code == 200
        assert client.stream([pcm.tobytes()]) == (streamed_alone(pcm), 1000)
    client.wait_for(uploads=0)
    gate.open()
    assert client.upload(long).json()["text"] == served_model.transcribe(long).text
    # The dropped upload got no further than its first 20 seconds.
    assert [done for _, done, _ in reports] == [20, 20, 40, 50]


def test_a_stall_frees_the_connection_and_the_slot(start, wav):
    client = start(idle_seconds=0.3)
    request = client.upload_request(wav)
    with client.dial() as silent, client.dial() as in_headers, client.dial() as in_body:
        in_headers.sendall(request[:50])
        in_body.sendall(request[:5_000])
        assert in_body.makefile("rb").read().startswith(b"HTTP/1.1 408")
        assert silent.recv(1) == in_headers.recv(1) == b""
    client.wait_for(uploads=0)


def test_channels_are_chosen_by_the_server_or_by_the_request(start, served_model, pcm, tmp_path):
    soundfile.write(call := tmp_path / "call.wav", np.c_[pcm, pcm[::-1]], 16_000)
    client, split = start(channels="split"), served_model.transcribe(call, channels="split")
    verbose = client.upload(call, response_format="verbose_json").json()
    found = [(each["channel"], each["start"], each["text"]) for each in verbose["segments"]]
    assert found == [(each.channel, each.start, each.text) for each in split.segments]
    assert {each.channel for each in split.segments} == {0, 1}
    again = client.http.post("/v1/subtitles", json=verbose | {"format": "srt"})
    assert again.text == client.upload(call, response_format="srt").text
    assert again.text == sonant.format_words(split, "srt")
    right = client.upload(call, channels="1", track="0").json()
    assert right["text"] == served_model.transcribe(call, channels=1).text
    for fields in ({"channels": "2"}, {"track": "1"}):
        assert error_of(client.upload(call, **fields)) == (400, "invalid_audio")
    for field in ("channels", "track"):
        assert client.upload(call, **{field: "-1"}).json()["error"]["param"] == field


def test_an_upload_is_timed_and_limited_as_a_player_shows_it(start, served_model, pcm):
    file, late = io.BytesIO(), np.r_[np.zeros(64_000, pcm.dtype), pcm]
    with av.open(file, "w", format="matroska") as container:
        stream = container.add_stream("pcm_s16le", 16_000, layout="mono")
        picture = container.add_stream("ffv1", 1, width=16, height=16)
        container.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode()])
        frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
        frame.sample_rate, frame.pts = 16_000, 64_000
        container.mux([*stream.encode(frame), *stream.encode()])
    expected = sonant.format_words(served_model.transcribe(late, sample_rate=16_000), "srt")
    assert start().upload(file.getvalue(), "late.mkv", response_format="srt").text == expected
    limited = start(max_upload_seconds=len(late) / 16_000 - 1)
    assert error_of(limited.upload(file.getvalue(), "late.mkv")) == (413, "audio_too_long")


@pytest.mark.filterwarnings("always:.*is truncated")
def test_the_client_is_told_that_its_file_is_truncated(recwarn, start, wav):
    client, cut = start(), wav.read_bytes()[:32_044]
    [warning] = client.upload(cut, "é.wav").json()["warnings"]
    assert warning.startswith("é.wav is truncated") and "is truncated" in str(recwarn[0].message)
    header = client.upload(cut, "é.wav", response_format="srt").headers["Sonant-Warning"]
    assert unquote(header) == warning
    assert warning in client.upload(cut, "é.wav", stream="true").text.split("\n\n")[-2]
    whole = client.upload(wav)
    assert "warnings" not in whole.json() and "Sonant-Warning" not in whole.headers
