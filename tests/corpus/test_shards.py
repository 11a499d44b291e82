"""One corpus as a manifest, as Parquet and as tar shards, and what can be wrong with a shard."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sonant
from sonant.audio import read_utterance, shards
from sonant.corpus.untranscribed import list_recordings
from sonant.errors import AudioError, CorpusError

MANIFEST = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
CLIPS = sonant.read_corpus(MANIFEST)
SOUND = CLIPS[0].audio.read_bytes()


def write_parquet(path, clips, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        {
            "file": "/elsewhere/a.flac",
            "audio": {"bytes": x.audio.read_bytes(), "path": x.audio.name},
            "id": x.id,
            "sentence": x.text,
            "speaker_id": x.speaker,
            "duration": x.duration,
            "offset": x.offset,
            "begin_time": 50.0,
            "tags": ["a", "b"],
        }
        for x in clips
    ]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=3, **options)
    return path


def write_members(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content or b"")
            member.type = tarfile.SYMTYPE if content is None else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(content or b""))
    return path


def write_tar(path, clips):
    members = {"README.md": b"About"}
    for number, x in enumerate(clips):
        key = f"{'long/' * 30}{number}"
        fields = {"id": x.id, "speaker": x.speaker, "duration": x.duration, "offset": x.offset}
        members[key + x.audio.suffix] = x.audio.read_bytes()
        members[f"{key}.txt"] = f"\ufeff{x.text}\r\n".encode()
        members[f"{key}.json"] = json.dumps(fields).encode()
    return write_members(path, members)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """Shard 10 comes after shard 9."""
    root, parts = tmp_path_factory.mktemp("shards"), {9: CLIPS[:7], 10: CLIPS[7:]}
    for number, clips in parts.items():
        write_parquet(root / "snappy" / f"{number}.parquet", clips)
        write_parquet(root / "plain" / f"{number}.parquet", clips, compression="none")
        write_tar(root / "tar" / f"{number}.tar", clips)
    return [root / name for name in ("snappy", "plain", "tar")]


def test_each_form_has_the_same_utterances_and_samples(forms):
    for form in forms:
        found = sonant.read_corpus(form)
        assert len(found) == len(CLIPS)
        for index in np.random.default_rng(0).permutation(len(CLIPS)):
            ours, theirs = found[index], CLIPS[index]
            for field in ("id", "text", "speaker", "duration", "offset"):
                assert getattr(ours, field) == getattr(theirs, field)
            np.testing.assert_array_equal(*(read_utterance(x, 8_000) for x in (ours, theirs)))


def test_each_form_gives_the_same_batches_and_hypotheses(forms):
    model = sonant.load(Path(__file__).parents[1] / "store" / "format-1")

    def results(corpus):
        batches = zip(range(3), sonant.CorpusBatches(corpus, batch_seconds=8), strict=False)
        arrays = [x.values for _, batch in batches for x in batch.load(range(batch.num_rows))]
        return [each.tobytes() for each in arrays], sonant.evaluate(corpus, model).cer

    expected = results(MANIFEST)
    assert all(results(form) == expected for form in forms)


@pytest.mark.slow
def test_each_form_gives_the_same_losses_and_resumes(forms, tiny_recipe, tmp_path):
    def losses(corpus, name, *lengths):
        for steps in lengths:
            sonant.train(corpus, tmp_path / name, recipe=tiny_recipe, steps=steps, mesh=[1, 1, 1])
        lines = map(json.loads, (tmp_path / name / "metrics.jsonl").read_text().splitlines())
        return [line["loss"] for line in lines if "loss" in line]

    expected = losses(MANIFEST, "manifest", 2, 4)
    assert all(losses(form, form.name, 2, 4) == expected for form in forms)


def test_listing_reads_no_audio_and_an_uncompressed_group_is_read_once(tmp_path, monkeypatch):
    reads, read = [], shards.read_audio_column
    monkeypatch.setattr(shards, "read_audio_column", lambda *x: reads.append(x[2]) or read(*x))
    monkeypatch.setattr(shards, "CACHED_BYTES", 0)
    found = sonant.read_corpus(write_parquet(tmp_path / "a.parquet", CLIPS[:9], compression="none"))
    assert reads == []
    for index in (0, 8, 1, 7, 2):
        read_utterance(found[index], 8_000)
    assert reads == [0, 2]


def test_names_and_folders_give_the_splits(tmp_path):
    write_parquet(tmp_path / "data" / "train-00000-of-00001.parquet", CLIPS[:4])
    write_parquet(tmp_path / "data" / "validation" / "0000.parquet", CLIPS[4:6])
    assert len(sonant.read_corpus(tmp_path, default_split="train")) == 4
    assert len(sonant.read_corpus(f"{tmp_path}:dev")) == 2
    with pytest.raises(CorpusError, match=r"are train \(4\), dev \(2\)"):
        sonant.read_corpus(tmp_path)


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("test/corpus_train_v2-000", "test"),
        ("testset-0", "test"),
        ("eval-0", "eval"),
        ("other-00000-of-00001", "other"),
        ("all/test.clean/0000", "test.clean"),
        ("validation.clean-00000-of-00001", "dev"),
    ],
)
def test_a_shard_of_another_split_is_not_trained_on(name, split, tmp_path):
    write_parquet(tmp_path / "trainset-0.parquet", CLIPS[:3])
    write_parquet(tmp_path / f"{name}.parquet", CLIPS[3:5])
    assert len(list_recordings(tmp_path)) == 3
    assert len(sonant.read_corpus(f"{tmp_path}:{split}")) == 2


def test_a_held_out_name_goes_before_a_row_that_says_train(tmp_path):
    for name in ("train", "test"):
        members = {f"{name}.opus": SOUND, f"{name}.json": b'{"split": "train"}'}
        write_members(tmp_path / f"{name}-0.tar", members)
    assert [each.id for each in list_recordings(tmp_path)] == ["train"]


def test_a_training_shard_that_names_another_split_is_refused(tmp_path):
    write_parquet(tmp_path / "train" / "test-0.parquet", CLIPS[:1])
    with pytest.raises(CorpusError, match="names the splits test and train"):
        sonant.read_corpus(tmp_path)


def test_a_tar_is_not_read_only_up_to_a_false_end(tmp_path):
    whole = write_members(tmp_path / "a.tar", {f"{n}.opus": SOUND for n in range(20)}).read_bytes()
    zeroed = whole[: len(whole) // 2].ljust(len(whole), b"\0")
    for content, message in ((whole * 2, "goes on after"), (zeroed, "more zeros")):
        (tmp_path / "a.tar").write_bytes(content)
        with pytest.raises(CorpusError, match=message):
            sonant.read_corpus(tmp_path / "a.tar")
    for blocks in range(1, 21):  # Every length of padding.
        shard = write_members(tmp_path / "a.tar", {"a.opus": b"x" * 512 * blocks})
        assert len(sonant.read_corpus(shard)) == 1


def test_recordings_are_listed_from_shards_beside_a_sample(tmp_path):
    write_parquet(tmp_path / "a.parquet", CLIPS[:3])
    (tmp_path / "sample.opus").write_bytes(SOUND)
    found = list_recordings(tmp_path)
    assert len(found) == 3
    assert [each.audio for each in list_recordings(found[1].audio)] == [found[1].audio]


def test_an_archive_beside_another_corpus_is_passed_over(tmp_path):
    write_members(tmp_path / "download.tar", {"../x": b""})
    (tmp_path / "a.opus").write_bytes(SOUND)
    (tmp_path / "a.txt").write_text("one")
    assert [each.text for each in sonant.read_corpus(tmp_path)] == ["one"]


def test_a_shard_that_is_cut_anywhere_is_named(tmp_path):
    tar = write_members(tmp_path / "a.tar", {"a.opus": SOUND[:700], "a.txt": b"one"})
    for path in (tar, write_parquet(tmp_path / "a.parquet", CLIPS[:2])):
        whole = path.read_bytes()
        for size in (0, 100, 512, 1_000, 1_536, 1_700, 2_048, 2_560):
            path.write_bytes(whole[:size])
            with pytest.raises(CorpusError, match=f"{path.name} is cut short or damaged"):
                sonant.read_corpus(path)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"../a.opus": SOUND}, "an unsafe name"),
        ({"/etc/a.opus": SOUND}, "an unsafe name"),
        ({"C:\\a.opus": SOUND}, "an unsafe name"),
        ({"a.opus": None}, "a link"),
        ({"a.opus": SOUND, "b.txt": b"one"}, "sample 'b': it has no audio"),
        ({"a.1.opus": SOUND, "a.2.opus": SOUND}, "could both be its recording"),
        ({"a.opus": SOUND, "a.json": b"[1]"}, "is not a JSON object"),
        ({"a.opus": SOUND, "a.json": b'{"text": ["a"]}'}, '"text" must be a string'),
        ({"a.opus": SOUND, "a.txt": "one".encode("utf-16-le")}, "is not UTF-8"),
    ],
)
def test_a_bad_member_is_named_and_nothing_is_unpacked(tmp_path, members, message):
    path = write_members(tmp_path / "in" / "a.tar", members)
    with pytest.raises(CorpusError, match=message):
        sonant.read_corpus(path)
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


def test_a_row_or_a_file_without_audio_is_named(tmp_path):
    path, good = tmp_path / "a.parquet", {"bytes": SOUND, "path": "../../a.opus"}
    for missing in (None, {"bytes": None, "path": "b.wav"}):
        pq.write_table(pa.table({"audio": [good, missing], "text": ["a", "b"]}), path)
        with pytest.raises(CorpusError, match=r"a.parquet, row 2: it has no audio"):
            sonant.read_corpus(path)
    pq.write_table(pa.table({"audio": [good, good | {"bytes": b"junk", "path": "b"}]}), path)
    first, second = sonant.read_corpus(path)
    assert first.audio == path / "1" / "a.opus"
    with pytest.raises(AudioError, match=r"a.parquet/2/b cannot be decoded"):
        read_utterance(second, 8_000)
    pq.write_table(pa.table({"path": ["a.wav"], "text": ["a"]}), path)
    with pytest.raises(CorpusError, match=r"no one column of audio bytes.* path, text"):
        sonant.read_corpus(path)
