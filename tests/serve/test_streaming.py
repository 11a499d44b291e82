"""The WebSocket: its events are those of the Python API, whatever other clients do."""

import asyncio
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from sonant.recognition.stream import QueuedStream
from sonant.records import StreamEvent
from sonant.serve import sockets
from sonant.serve.queues import BatchQueue

pytestmark = pytest.mark.xdist_group("serve")


def cut(samples, num_bytes):
    data = samples.tobytes()
    return [data[start : start + num_bytes] for start in range(0, len(data), num_bytes)]


@pytest.mark.parametrize(("rate", "num_bytes"), [(16_000, 333), (16_000, 10**6), (11_025, 1_001)])
def test_any_messages_give_the_events_of_the_python_api(
    client, pcm, streamed_alone, rate, num_bytes
):
    found = client.stream([b"", *cut(pcm, num_bytes)], f"sample_rate={rate}&pause_seconds=0.2")
    assert found == (streamed_alone(pcm, rate, pause_seconds=0.2), 1000)


def test_words_come_before_the_end(client, pcm):
    with client.connect() as live:
        ready = json.loads(live.recv(60))
        assert ready == {"type": "ready", "sample_rate": 16_000, "delay_seconds": 0.32}
        live.send(pcm.tobytes())
        assert json.loads(live.recv(60))["type"] == "partial"


def test_streams_share_steps_and_each_is_as_if_alone(start, pcm, streamed_alone, monkeypatch, gate):
    sizes, advance = [], QueuedStream.advance

    def watched(ready, budget):
        gate()
        sizes.append(len(ready))
        return advance(ready, budget)

    monkeypatch.setattr(QueuedStream, "advance", watched)
    client, waveforms = start(), [np.roll(np.tile(pcm, 2), 999 * shift) for shift in range(10)]
    with ThreadPoolExecutor(len(waveforms)) as pool:
        found = [pool.submit(client.stream, [each.tobytes()]) for each in waveforms]
        client.wait_for(streams=len(waveforms))
        gate.open()
    assert [each.result() for each in found] == [(streamed_alone(each), 1000) for each in waveforms]
    assert max(sizes) > 1


def test_a_caller_with_a_backlog_gets_one_turn_a_round():
    rounds = []

    async def call(queue, name, count):
        for _ in range(count):
            await queue.submit(name)

    async def main():
        queue = BatchQueue(lambda names: rounds.append("".join(names)) or names)
        await asyncio.gather(call(queue, "a", 4), call(queue, "b", 2), call(queue, "c", 1))

    asyncio.run(main())
    assert rounds == ["abc", "ab", "a", "a"]


def test_a_fast_sender_gets_backpressure_and_loses_nothing(
    client, pcm, streamed_alone, monkeypatch
):
    held, put = [], sockets.Inbox.put

    def watched(self, data):
        held.append(self._size)
        return put(self, data)

    monkeypatch.setattr(sockets, "MAX_BUFFER_BYTES", 20_000)
    monkeypatch.setattr(sockets.Inbox, "put", watched)
    samples = np.tile(pcm, 8)
    assert client.stream(cut(samples, 5_000)) == (streamed_alone(samples), 1000)
    assert max(held) < 20_000


@pytest.mark.parametrize(
    ("garbage", "code", "close_code"),
    [
        ("{", "invalid_message", 1007),
        ('{"type": "start"}', "invalid_message", 1007),
        (b"\0", "invalid_audio", 1003),
    ],
)
def test_garbage_ends_a_stream_after_its_finals(
    client, pcm, streamed_alone, garbage, code, close_code
):
    (*events, last), closed_with = client.stream([pcm.tobytes(), garbage])
    assert (events, last["error"]["code"], closed_with) == (streamed_alone(pcm), code, close_code)


@pytest.mark.parametrize(
    "query", ["rate=8000", "sample_rate=fast", "sample_rate=16", "pause_seconds=nan"]
)
def test_a_wrong_query_is_explained(client, query):
    [event], close_code = client.stream([], query)
    assert close_code == 1008 and query.partition("=")[0].split("_")[0] in event["error"]["message"]


def test_a_file_a_huge_message_and_a_wrong_path_are_refused(client, wav):
    [event], close_code = client.stream([wav.read_bytes()])
    assert close_code == 1003 and "not raw PCM" in event["error"]["message"]
    with client.connect() as live:
        live.recv(60)
        # The header of a frame is enough, so the rest is never stored.
        live.socket.sendall(b"\x82\xff" + (sockets.MAX_MESSAGE_BYTES + 1).to_bytes(8) + bytes(4))
        assert client.rest(live) == ([], 1009)
    with pytest.raises(InvalidStatus, match="404"), client.connect(path="/v1/live"):
        pass
    client.wait_for(streams=0)


def test_streams_are_limited_and_a_vanished_client_frees_its_slot(start, pcm, streamed_alone):
    client = start(max_streams=1)
    with client.connect() as first:
        first.recv(60)
        [event], close_code = client.stream([])
        assert (event["error"]["code"], close_code) == ("rate_limit_exceeded", 1013)
        first.send(pcm.tobytes())
        first.socket.shutdown(socket.SHUT_RDWR)
    client.wait_for(streams=0)
    assert client.stream([pcm.tobytes()]) == (streamed_alone(pcm), 1000)


def test_a_stream_is_transcribed_up_to_its_limit(start, pcm, streamed_alone):
    client, allowed = start(max_stream_seconds=1.5), pcm[:24_000]
    assert client.stream(cut(allowed, 7_000)) == (streamed_alone(allowed), 1000)
    (*events, last), close_code = client.stream(cut(pcm, 7_000))
    assert (events, last["type"], close_code) == (streamed_alone(allowed), "error", 4413)


def test_a_silent_client_gets_its_finals_and_is_closed(start, pcm, streamed_alone):
    client = start(idle_seconds=1)
    with client.connect() as live:
        live.send(pcm.tobytes())
        (*events, last), close_code = client.rest(live)
    assert (events, last["type"], close_code) == (streamed_alone(pcm), "error", 4408)


def test_a_client_that_stops_reading_loses_its_slot(start, pcm, monkeypatch):
    # Events of this size fill the system's buffers at once.
    huge, advance, steps = StreamEvent("partial", "a" * 2**21, (), 0), QueuedStream.advance, []
    monkeypatch.setattr(
        QueuedStream, "advance", lambda ready, _: steps.append(advance(ready)) or [[huge]]
    )
    client = start(idle_seconds=1)
    with client.connect(max_queue=1, max_size=None, close_timeout=0) as live:
        live.recv(60)
        live.send(bytes(100 * 10_240))
        live.send('{"type": "end"}')
        client.wait_for(streams=0)
        assert 0 < len(steps) < 100
        live.socket.shutdown(socket.SHUT_RDWR)


def test_the_queue_outlives_a_fault(start, pcm, streamed_alone, monkeypatch, caplog):
    faults, advance = [ZeroDivisionError("private")], QueuedStream.advance

    def faulty(ready, _):
        if faults:
            raise faults.pop()
        return advance(ready)

    monkeypatch.setattr(QueuedStream, "advance", faulty)
    client = start()
    [event], close_code = client.stream([pcm.tobytes()])
    assert close_code == 1011 and "private" not in str(event) and "private" in caplog.text
    assert client.stream([pcm.tobytes()]) == (streamed_alone(pcm), 1000)


def test_a_flush_gives_the_finals_at_once_and_the_stream_goes_on(client, pcm, streamed_alone):
    flush, alone, seconds = '{"type": "flush"}', streamed_alone(pcm), len(pcm) / 16_000
    events, close_code = client.stream([pcm.tobytes(), flush, flush, pcm.tobytes()])
    flushed = {"type": "flushed", "seconds": round(seconds, 3)}
    assert events[: len(alone) + 2] == [*alone, flushed, flushed] and close_code == 1000
    for later, first in zip(events[len(alone) + 2 :], alone, strict=True):
        assert later["text"] == first["text"]
        starts = [word["start"] + seconds for word in first["words"]]
        assert [word["start"] for word in later["words"]] == pytest.approx(starts, abs=0.001)


def test_a_keep_alive_holds_a_silent_stream_open(start, pcm, streamed_alone):
    def messages():
        for _ in range(15):
            yield '{"type": "keep_alive"}'
            time.sleep(0.1)
        yield from (pcm.tobytes(), '{"type": "end"}')

    client, expected = start(idle_seconds=1), streamed_alone(pcm)
    with client.connect(max_queue=None) as live:
        for message in messages():
            live.send(message)
        assert client.rest(live) == (expected, 1000)


def test_the_stable_words_of_a_partial_stay(pcm, streamed_alone):
    stable, most = [], 0
    for event in streamed_alone(pcm):
        words = [word["word"] for word in event["words"]]
        assert words[: len(stable)] == stable
        stable = words[: event["stable"]] if event["type"] == "partial" else []
        most = max(most, len(stable))
    assert most
