"""Trains on `an4` as a manifest, as Parquet and as tar shards, and on many copies of the shards.

    python benchmarks/shards.py [--copies N N] [--steps N] [--no-cache]

The three forms must give the same losses, and one model the same WER on each. Then it measures the
memory of training, and how long the loop waits for batches, on two numbers of copies. The exit
status is 1 if a target is missed.
"""

import argparse
import io
import json
import os
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from runs import losses_of
from setting import DATA, RATE, describe_machine, in_new_process, peak_bytes

SHARD_ROWS, GROUP_ROWS = 500, 100
MOST_WAITING, MOST_GROWTH = 0.05, 1.1


def clips_of(manifest):
    import sonant
    from sonant.audio import read_utterance

    for each in sonant.read_corpus(manifest):
        samples = read_utterance(each, RATE).clip(-1, 1)
        soundfile.write(sound := io.BytesIO(), samples, RATE, format="FLAC")
        fields = {"text": each.text, "speaker": each.speaker, "duration": len(samples) / RATE}
        yield fields, sound.getvalue()


def write_parquet(path, rows):
    table = [x | {"audio": {"bytes": sound, "path": f"{x['id']}.flac"}} for x, sound in rows]
    pq.write_table(pa.Table.from_pylist(table), path, row_group_size=GROUP_ROWS)


def write_tar(path, rows):
    with tarfile.open(path, "w") as archive:
        for fields, sound in rows:
            for suffix, content in {"flac": sound, "json": json.dumps(fields).encode()}.items():
                member = tarfile.TarInfo(f"{fields['id']}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def write_corpus(folder, form, clips, copies=1):
    folder.mkdir()
    rows = [({"id": f"{n}"} | x, sound) for n, (x, sound) in enumerate(clips * copies)]
    if form == "manifest":
        for fields, sound in rows:
            (folder / f"{fields['id']}.flac").write_bytes(sound)
        lines = (json.dumps(x | {"audio": f"{x['id']}.flac"}) for x, _ in rows)
        (folder / "all.jsonl").write_text("\n".join(lines))
        return folder / "all.jsonl"
    write = write_parquet if form == "parquet" else write_tar
    for start in range(0, len(rows), SHARD_ROWS):
        write(folder / f"{start}.{form}", rows[start : start + SHARD_ROWS])
    return folder


def train(corpus, valid, run, options):
    """The peak memory, and the share of its later steps that the loop waits for their batches."""
    import sonant
    from sonant.cli import process
    from sonant.training import loop

    prefetch, spans = loop.prefetch, []

    def timed(batches):
        batches = prefetch(batches)
        while True:
            began, batch = time.perf_counter(), next(batches)
            spans.append((began, time.perf_counter() - began))
            yield batch

    process.keep_freed_memory()
    with mock.patch.object(loop, "prefetch", timed), process.training_devices(None, None, None):
        settings = {"data.num_shapes": 1, "data.cache": not options.no_cache}
        sonant.train(corpus, run, valid=valid, steps=options.steps, settings=settings)
    later = spans[options.steps // 4 :]
    return peak_bytes(), sum(wait for _, wait in later[:-1]) / (later[-1][0] - later[0][0])


def wer(corpus, run):
    import sonant

    return sonant.evaluate(corpus, run).wer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--copies", type=int, nargs=2, default=[2, 20])
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--no-cache", action="store_true", help="Set data.cache=false.")
    options = parser.parse_args()
    print(describe_machine())
    clips, test = (list(clips_of(DATA / "an4" / f"{x}.jsonl")) for x in ("train", "test"))
    with tempfile.TemporaryDirectory() as name:
        scratch, found, met = Path(name), [], []
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(scratch / "compiled")
        valid = DATA / "fsdd" / "test.jsonl"
        for form in ("manifest", "parquet", "tar"):
            corpus, run = write_corpus(scratch / form, form, clips), scratch / f"{form}-run"
            in_new_process(train, corpus, valid, run, options)
            scored = write_corpus(scratch / f"{form}-scored", form, test)
            found.append((losses_of(run), in_new_process(wer, scored, scratch / "manifest-run")))
            print(f"{form}: last loss {found[-1][0][-1]:.6f}, WER {found[-1][1]:.2%}", flush=True)
        print("\n| Form | Shards | Utterances | Memory | Waiting |\n|---|---|---|---|---|")
        for form in ("parquet", "tar"):
            peaks = []
            for copies in options.copies:
                corpus = write_corpus(scratch / f"{form}-{copies}", form, clips, copies)
                run = scratch / f"{form}-{copies}-run"
                peak, waiting = in_new_process(train, corpus, valid, run, options)
                sizes = f"{len(list(corpus.iterdir()))} | {len(clips) * copies:,}"
                print(f"| {form} | {sizes} | {peak / 1e9:.2f} GB | {waiting:.1%} |", flush=True)
                peaks.append(peak)
                met.append(waiting <= MOST_WAITING)
            met.append(peaks[1] <= MOST_GROWTH * peaks[0])
    return int(not (all(met) and found[0] == found[1] == found[2]))


if __name__ == "__main__":
    sys.exit(main())
