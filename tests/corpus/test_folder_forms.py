"""What is particular to Kaldi, Lhotse and folders of transcripts."""

import gzip
import json

import pytest

from sonant.corpus import read_corpus
from sonant.errors import CorpusError, SonantWarning
from sonant.records import Utterance

SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}
RECORDING = {"id": "a", "sources": [SOURCE], "duration": 9}
PART = {"id": "a-1", "recording_id": "a", "start": 1, "duration": 2, "channel": 0, "text": "hi"}


@pytest.fixture
def read(tmp_path):
    def read(files, name=""):
        for file, content in files.items():
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / file).write_text(text)
        return read_corpus(tmp_path / name)

    return read


def lhotse(part=None, **changes):
    return {"recordings.jsonl": RECORDING | changes, "supervisions.jsonl": PART | (part or {})}


@pytest.mark.parametrize("form", ["kaldi", "lhotse"])
def test_the_commands_of_real_listings_are_refused_by_name(data, form):
    with pytest.raises(CorpusError, match="line 1: the recording 'lbi-1272-135031-0000' is a comm"):
        read_corpus(data / "corpus-formats" / form)


def test_a_command_is_never_run(read, tmp_path):
    command = f"touch {tmp_path / 'ran'}"
    cut = {"id": "c", "recording": {"id": "a", "sources": [{"type": "command", "source": command}]}}
    for name, content in (("cuts.jsonl", cut), ("wav.scp", f"a {command} |")):
        with pytest.raises(CorpusError, match=f"{name}, line 1: the recording 'a' is a command"):
            read({name: content}, name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"wav.scp": "a wav.ark:17"}, "wav.scp, line 1: .*archive"),
        ({"wav.scp": "a a.wav\na b.wav"}, "wav.scp, line 2: the id 'a' is on line 1 too"),
        ({"wav.scp": "a"}, "wav.scp, line 1: .*missing"),
        ({"wav.scp": "a a.wav", "utt2dur": "a long"}, "utt2dur, line 1: .*Give seconds"),
        ({"wav.scp": "a a.wav", "segments": "s b 0 1"}, "segments, line 1: the recording 'b'"),
        ({"wav.scp": "a a.wav", "segments": "s a 1"}, "segments, line 1: not a segment"),
        ({"wav.scp": "a a.wav", "segments": "s a 2 2"}, "segments, line 1: it ends at 2 s"),
        ({"train/wav.scp": "", "test/metadata.csv": ""}, "test/metadata.csv, train/wav.scp. Name"),
        ({"supervisions.jsonl": PART}, "recordings were not found"),
        (lhotse({"recording_id": "b"}), "supervisions.jsonl, line 1: the recording 'b' is not in"),
        (lhotse({"start": "soon"}), "supervisions.jsonl, line 1: not a Lhotse supervision"),
        (lhotse({"start": -1}), "supervisions.jsonl, line 1: .*from 0 up"),
        (lhotse({"channel": 1}), r"holds the channels \[1\]"),
        (lhotse(sources=[SOURCE | {"type": "url"}]), "recordings.jsonl, line 1: .*type 'url'"),
        (lhotse(transforms=[{"name": "Speed"}]), "recordings.jsonl, line 1: .*transform 'Speed'"),
        ({"cuts.jsonl": {"id": "m", "tracks": [], "type": "MixedCut"}}, "'MixedCut' 'm' has no"),
        ({"a.wav": "", "a.txt": "one", "a.lab": "two"}, "a.lab and .*a.txt differ"),
        ({"a.wav": "", "a.lab": "0 1200000 sil"}, "a.lab starts with times"),
        ({"a.wav": "", "a.txt": "one", "clean.jsonl": "{}"}, "manifests: clean.jsonl.*move them"),
        ({"a.wav": "", "README.txt": "one"}, "known form"),
    ],
)
def test_a_fault_is_named(read, files, message):
    with pytest.raises(CorpusError, match=message):
        read(files)


def test_kaldi_files_need_not_agree(read, tmp_path):
    files = {"wav.scp": "a my a.wav\nb b.wav\nc c.wav", "text": "a\nz gone\nb hi", "utt2dur": "b 2"}
    with pytest.warns(SonantWarning, match="1 of the ids.*'z' on line 2"):
        assert read(files | {"data.json": {"audio": 0}}) == [
            Utterance("a", tmp_path / "my a.wav", ""),
            Utterance("b", tmp_path / "b.wav", "hi", duration=2),
            Utterance("c", tmp_path / "c.wav"),
        ]


def test_a_channel_selects_its_file(read, tmp_path):
    sources = [SOURCE, {"type": "file", "channels": [1], "source": "b.wav"}]
    files = lhotse({"channel": 1}, sources=sources, transforms=[{"name": "Resample"}])
    assert read(files) == [Utterance("a-1", tmp_path / "b.wav", "hi", duration=2, offset=1)]


@pytest.mark.parametrize(
    "files",
    [
        {"data/wav.scp": "a downloads/a.wav"},
        {"data/wav.scp": "a ./downloads/a.wav", "data/segments": "s a 0 1"},
        {"data/recordings.jsonl": RECORDING | {"sources": [{"source": "downloads/a.wav"}]}},
        {"data/train.json": {"audio_filepath": "downloads/a.wav"}},
        {"data/train.csv": "wav\ndownloads/a.wav"},
    ],
)
def test_a_path_starts_at_its_list_or_else_at_the_working_directory(
    read, tmp_path, monkeypatch, files
):
    monkeypatch.chdir(tmp_path)
    assert read(files, "data")[0].audio == tmp_path / "data/downloads/a.wav"
    assert read({"downloads/a.wav": ""}, "data")[0].audio == tmp_path / "downloads/a.wav"
    assert read({"data/downloads/a.wav": ""}, "data")[0].audio == tmp_path / "data/downloads/a.wav"


def test_recordings_do_not_take_the_supervisions_of_another_split(read, tmp_path):
    files = {"recordings_dev.jsonl": RECORDING, "supervisions_train.jsonl": PART}
    assert read(files, "recordings_dev.jsonl") == [Utterance("a", tmp_path / "a.wav", duration=9)]


def test_a_transcript_belongs_to_the_recording_beside_it(read, tmp_path):
    files = dict.fromkeys(("x/a.wav", "x/a.mp3", "y/a.wav", "b.wav", "c.wav", "c.txt"), "")
    assert read(files | {"x/a.txt": "0 1 2\n3", "b.wav.txt": "two", "notes.csv": "a,b"}) == [
        Utterance("b", tmp_path / "b.wav", "two"),
        Utterance("c", tmp_path / "c.wav", ""),
        Utterance("x/a", tmp_path / "x/a.wav", "0 1 2 3"),
        Utterance("y/a", tmp_path / "y/a.wav"),
    ]


@pytest.mark.parametrize("layout", ["{}/{}.{}", "{2}/{0}/{1}.{2}", "{0}/{2}/{1}.{2}"])
def test_a_recording_never_gets_the_transcript_of_another_speaker(read, layout):
    names = ("s1 1 wav", "s1 2 wav", "s1 2 txt", "s2 1 txt", "s2 3 wav")
    files = {layout.format(*name.split()): name for name in names}
    assert [each.text for each in read(files)] == [None, "s1 2 txt", None]


def test_metadata_does_not_hide_transcripts_in_silence(read):
    with pytest.warns(SonantWarning, match="metadata.csv gives no text.*move it out"):
        [utterance] = read({"a.wav": "", "a.txt": "hi", "metadata.csv": "file,gender\na.wav,f"})
    assert utterance.text is None


def test_kaldi_files_may_be_gzipped(read, tmp_path):
    for name, line in {"segments": b"u a 1 3", "text": b"u hi", "utt2spk": b"u s"}.items():
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(line))
    assert read({"wav.scp": "a a.wav"}) == [
        Utterance("u", tmp_path / "a.wav", "hi", "s", duration=2, offset=1)
    ]


def test_a_librispeech_tree_is_read_despite_a_table_in_it(read):
    files = {"1/1-2.trans.txt": "1-2-3 HI", "list.csv": "audio,text\na.wav,no"}
    assert [each.text for each in read(files)] == ["HI"]
