"""Plays many live streams at once into `sonant serve`, and times their results.

    python benchmarks/serving.py partials --model RUN --streams 50
    python benchmarks/serving.py finals finals-beside-upload --streams 1 4 6 --seconds 90
    python benchmarks/serving.py hour

For `partials`, RUN is a streaming model trained on AN4, whose test set is played. The others play
LibriSpeech's, with up to 1.5 s of faint noise after each utterance. Each stream has other speech,
in real time and with a phase of its own. A partial's delay runs from when the last sample of its
chunk was due to be sent, and a final's from when its last word ended, so a client that falls behind
counts against the server. `hour` plays one stream as fast as it is taken, 30 s at a time. The
clients share the server's cores. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import functools
import itertools
import json
import re
import subprocess
import sys
import threading
import time

import httpx
import numpy as np
import psutil
from alignment import show
from setting import DATA, SONANT, describe_machine, peak_bytes
from websockets.asyncio.client import connect

import sonant
from sonant.audio.encoding import to_wav

RATE = 16_000


@functools.cache
def joined_speech(corpus, longest_gap):
    rng, parts = np.random.default_rng(0), []
    for each in sonant.read_corpus(DATA / corpus / "test.jsonl"):
        gap = rng.normal(0, 1e-3, rng.integers(longest_gap * RATE + 1))
        parts += [sonant.read_audio(each.audio, RATE), gap]
    return np.clip(np.concatenate(parts) * 2**15, -(2**15), 2**15 - 1).astype("<i2")


def cut_speech(pcm, num_streams, seconds):
    starts = np.arange(num_streams) * len(pcm) // num_streams
    return [np.resize(np.roll(pcm, -start), round(seconds * RATE)) for start in starts]


async def send(socket, samples, size, start):
    """Each message goes when its last sample would have been recorded. With no `start`, at once."""
    for first in range(0, len(samples), size):
        if start is not None:
            await asyncio.sleep(start + (first + size) / RATE - time.monotonic())
        await socket.send(samples[first : first + size].tobytes())
    await socket.send('{"type": "end"}')


async def play(url, samples, size, start=None):
    """Each event of a stream, with the time at which it came."""
    async with connect(f"{url}/v1/stream?sample_rate={RATE}", proxy=None) as socket:
        sending = asyncio.create_task(send(socket, samples, size, start))
        events = [(time.monotonic(), json.loads(message)) async for message in socket]
        await sending
    return [(at, event) for at, event in events if event["type"] != "ready"]


def final_words(events):
    words = (word for _, event in events if event["type"] == "final" for word in event["words"])
    return [(word["word"], word["start"], word["end"]) for word in words]


async def play_together(url, speech, size):
    """The events of each stream, with the time since its start at which they came."""
    starts = time.monotonic() + 1 + np.random.default_rng(0).uniform(0, 1, len(speech))
    played = (play(url, x, size, start) for x, start in zip(speech, starts, strict=True))
    return [
        [(at - start, event) for at, event in events]
        for events, start in zip(await asyncio.gather(*played), starts, strict=True)
    ]


async def unlike_alone(url, speech, together):
    alone = [await play(url, samples, RATE) for samples in speech]
    count = sum(final_words(a) != final_words(b) for a, b in zip(together, alone, strict=True))
    return "Streams whose words or times differ alone", count, "", ("at most", 0)


async def partials(url, pid, num_streams, seconds, size):
    speech = cut_speech(joined_speech("an4", 0), num_streams, seconds)
    together = await play_together(url, speech, size)
    delays = [
        1_000 * (at - np.ceil(round(event["seconds"] * RATE) / size) * size / RATE)
        for at, event in itertools.chain(*together)
        if event["type"] == "partial"
    ]
    if not delays:
        sys.exit("The model wrote nothing. Give one that was trained on AN4.")
    return [
        ("Partial results", len(delays), "", None),
        ("Delay, median", np.percentile(delays, 50), "ms", None),
        ("Delay, 95th percentile", np.percentile(delays, 95), "ms", ("at most", 300)),
        ("Delay, longest", max(delays), "ms", None),
        await unlike_alone(url, speech, together),
    ]


def final_delays(together, seconds, has_target=False):
    """The last final of a stream, which its end brings about, does not count."""
    events = list(itertools.chain(*together))
    delays = [
        at - event["words"][-1]["end"]
        for at, event in events
        if event["type"] == "final" and event["words"] and event["seconds"] < seconds
    ]
    num_partials = sum(event["type"] == "partial" for _, event in events)
    median = ("at most", 1.5) if has_target else None
    return [
        ("Finals", len(delays), "", None),
        ("Delay, median", np.median(delays), "s", median),
        ("Delay, 95th percentile", np.percentile(delays, 95), "s", ("at most", 3)),
        ("Partials a minute, of each", 60 * num_partials / seconds / len(together), "", None),
    ]


async def finals(url, pid, num_streams, seconds, size):
    speech = cut_speech(joined_speech("librispeech", 1.5), num_streams, seconds)
    together = await play_together(url, speech, size)
    return [
        *final_delays(together, seconds, num_streams == 1),
        await unlike_alone(url, speech, together),
    ]


async def finals_beside_upload(url, pid, num_streams, seconds, size):
    pcm, reached = joined_speech("librispeech", 1.5), [0]
    file = to_wav(np.resize(pcm, 3_600 * RATE).astype(np.float32) / 2**15, RATE)

    async def upload():
        address = f"http{url.removeprefix('ws')}/v1/audio/transcriptions"
        form = {"files": {"file": ("hour.wav", file)}, "data": {"stream": "true"}}
        async with (
            httpx.AsyncClient(timeout=None, trust_env=False) as client,
            client.stream("POST", address, **form) as response,
        ):
            async for line in response.aiter_lines():
                if line:
                    reached.append(json.loads(line.removeprefix("data: "))["end"])

    uploading = asyncio.create_task(upload())
    together = await play_together(url, cut_speech(pcm, num_streams, seconds), size)
    if not uploading.cancel():
        sys.exit(f"The upload ended before the streams did: {uploading.exception()!r}")
    speed = "The upload's speed, against real time", reached[-1] / seconds, "", None
    return [*final_delays(together, seconds), speed]


async def hour(url, pid, num_streams, seconds, size):
    """The events tell how far the server is."""
    samples, marks = np.resize(joined_speech("librispeech", 1.5), 3_600 * RATE), []
    async with connect(f"{url}/v1/stream", proxy=None, ping_interval=None) as socket:
        sent, done = 0, 0
        while done < 3_570:
            while sent < min(done + 30, 3_600):
                await socket.send(samples[sent * RATE : (sent + 1) * RATE].tobytes())
                sent += 1
            done = json.loads(await socket.recv()).get("seconds", 0)
            marks.append((done, time.monotonic(), psutil.Process(pid).memory_info().rss / 1e6))
    done, times, memory = np.transpose(marks)
    rows = []
    for first in range(0, 3_600, 900):
        at = np.flatnonzero((first <= done) & (done < first + 900))
        busy, minutes = np.ptp(times[at]) / np.ptp(done[at]), f"From minute {first // 60}"
        rows.append((f"{minutes}: computing per second of audio", 1_000 * busy, "ms", None))
        rows.append((f"{minutes}: median memory", np.median(memory[at]), "MB", None))
    return rows


def wait_until_ready(server):
    for line in server.stderr:
        if ready := re.search(r"Ready at http(\S+)", line):
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr]).start()
            return f"ws{ready[1]}"
        sys.stderr.write(line)
    sys.exit("sonant serve failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    kinds = {
        x.__name__.replace("_", "-"): x for x in (partials, finals, finals_beside_upload, hour)
    }
    parser.add_argument("checks", nargs="+", choices=list(kinds))
    parser.add_argument("--model", default="parakeet")
    parser.add_argument("--streams", type=int, nargs="+", default=[1])
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--message-ms", type=int, default=40, help="The audio in a message.")
    options = parser.parse_args()
    command = [*SONANT, "serve", f"--model={options.model}", "--port=0"]
    server, met = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), []
    print(describe_machine())
    try:
        url, size = wait_until_ready(server), RATE * options.message_ms // 1_000
        for name in options.checks:
            for count in [1] if name == "hour" else options.streams:
                rows = asyncio.run(kinds[name](url, server.pid, count, options.seconds, size))
                rows.append(("The server's peak memory", peak_bytes(server.pid) / 1e6, "MB", None))
                print(f"\n| {name}, {count} at once | Measured | Target |\n|---|---|---|")
                met.append(show(rows))
    finally:
        server.terminate()
        server.wait()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
