import msgspec
import pytest

from sonant.corpus import read_corpus
from sonant.errors import CorpusError
from sonant.records import Utterance

CLEAN = "19-198-0000 NORTHANGER ABBEY\n19-198-0001 IT'S SHORT\n"


@pytest.fixture
def transcript(tmp_path):
    path = tmp_path / "dev" / "19" / "198" / "19-198.trans.txt"
    path.parent.mkdir(parents=True)
    path.write_text(CLEAN)
    return path


def expected(folder):
    return [
        Utterance("19-198-0000", folder / "19-198-0000.flac", "NORTHANGER ABBEY", "19"),
        Utterance("19-198-0001", folder / "19-198-0001.flac", "IT'S SHORT", "19"),
    ]


def test_any_level_of_the_tree_is_a_corpus(transcript):
    transcript.with_name(f"._{transcript.name}").write_bytes(b"\0\5\xff")
    for path in (transcript, *transcript.parents[:4]):
        assert read_corpus(path) == expected(transcript.parent)


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{CLEAN}",
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("0 ", "0\t").replace("1 ", "1   ").rstrip(),
    ],
)
def test_every_spelling_gives_the_same_utterances(transcript, content):
    transcript.write_bytes(content.encode())
    assert read_corpus(transcript.parent) == expected(transcript.parent)


def test_a_converted_tree_uses_the_recordings_that_are_there(transcript):
    for name in ("19-198-0000.wav", "19-198-0001.wav", "19-198-0001.flac"):
        transcript.with_name(name).touch()
    assert [each.audio.suffix for each in read_corpus(transcript)] == [".wav", ".flac"]


@pytest.mark.parametrize("line", ["Chapter one", "19-198-0002,HELLO THERE", "20-205-0000 HELLO"])
def test_a_line_without_an_id_of_the_chapter_is_named(transcript, line):
    transcript.write_text(f"{CLEAN}{line}\n")
    with pytest.raises(CorpusError, match=r"19-198\.trans\.txt, line 3: .*Write an id"):
        read_corpus(transcript.parent)


def test_the_real_tree_equals_its_manifest(data):
    listed = read_corpus(data / "librispeech" / "test.jsonl")
    tree = read_corpus(data / "librispeech" / "test-clean")
    assert len(tree) == 120
    assert set(tree) == {msgspec.structs.replace(each, duration=None) for each in listed}
