"""Plays many live streams at once into `sonant serve`, and times their partial results.

    python benchmarks/serving.py --model RUN [--streams 50] [--seconds 40]

RUN is a streaming model trained on AN4. Each stream plays other utterances of AN4's test set, in
real time and with a phase of its own. A result's delay runs from when the last sample of its chunk
was due to be sent, so a client that falls behind counts against the server. The clients share the
server's cores. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import threading
import time

import numpy as np
from alignment import show
from setting import DATA, SONANT, describe_machine, peak_bytes
from websockets.asyncio.client import connect

import sonant

RATE = 16_000


def make_speech(num_streams, seconds):
    utterances = sonant.read_corpus(DATA / "an4" / "test.jsonl")
    whole = np.concatenate([sonant.read_audio(each.audio, RATE) for each in utterances])
    pcm = np.clip(whole * 2**15, -(2**15), 2**15 - 1).astype("<i2")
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


def finals(events):
    words = (word for _, event in events if event["type"] == "final" for word in event["words"])
    return [(word["word"], word["start"], word["end"]) for word in words]


async def measure(url, speech, size):
    starts = time.monotonic() + 1 + np.random.default_rng(0).uniform(0, 1, len(speech))
    together = await asyncio.gather(
        *(play(url, samples, size, start) for samples, start in zip(speech, starts, strict=True))
    )
    delays = [
        1_000 * (at - start - np.ceil(round(event["seconds"] * RATE) / size) * size / RATE)
        for events, start in zip(together, starts, strict=True)
        for at, event in events
        if event["type"] == "partial"
    ]
    if not delays:
        sys.exit("The model wrote nothing. Give one that was trained on AN4.")
    alone = [await play(url, samples, RATE) for samples in speech]
    num_unlike = sum(finals(a) != finals(b) for a, b in zip(together, alone, strict=True))
    return [
        ("Partial results", len(delays), "", None),
        ("Delay, median", np.percentile(delays, 50), "ms", None),
        ("Delay, 95th percentile", np.percentile(delays, 95), "ms", ("at most", 300)),
        ("Delay, 99th percentile", np.percentile(delays, 99), "ms", None),
        ("Delay, longest", max(delays), "ms", None),
        ("Streams whose words or times differ alone", num_unlike, "", ("at most", 0)),
    ]


def wait_until_ready(server):
    for line in server.stderr:
        if ready := re.search(r"Ready at http(\S+)", line):
            threading.Thread(target=sys.stderr.writelines, args=[server.stderr]).start()
            return f"ws{ready[1]}"
        sys.stderr.write(line)
    sys.exit("sonant serve failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, metavar="RUN")
    parser.add_argument("--streams", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--message-ms", type=int, default=40, help="The audio in a message.")
    options = parser.parse_args()
    speech = make_speech(options.streams, options.seconds)
    command = [*SONANT, "serve", f"--model={options.model}", "--port=0"]
    server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        url = wait_until_ready(server)
        rows = asyncio.run(measure(url, speech, RATE * options.message_ms // 1_000))
        rows.append(("The server's peak memory", peak_bytes(server.pid) / 1e6, "MB", None))
    finally:
        server.terminate()
        server.wait()
    print(f"{describe_machine()}, {options.streams} streams of {options.seconds:g} s\n")
    print("| Figure | Measured | Target |\n|---|---|---|")
    return int(not show(rows))


if __name__ == "__main__":
    sys.exit(main())
