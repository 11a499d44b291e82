import pytest

from sonant.audio import find_audio, search_folder
from sonant.errors import AudioError


def test_audio_is_found_at_any_depth_in_any_case_and_sorted(tmp_path):
    wanted = ["a/deep/x.flac", "b.WAV", "c.Mp3", "d.wav/e.mp4"]
    others = ["._b.WAV", ".trash/f.wav", "a/notes.txt", "b.WAV.bak"]
    for name in [*others, *reversed(wanted)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_audio(tmp_path) == [tmp_path / name for name in wanted]


def test_a_folder_that_is_itself_hidden_is_searched(tmp_path):
    (tmp_path / ".cache").mkdir()
    (tmp_path / ".cache" / "a.wav").touch()
    assert find_audio(tmp_path / ".cache") == [tmp_path / ".cache" / "a.wav"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    corpus, disk = tmp_path / "corpus", tmp_path / "disk"
    corpus.mkdir()
    disk.mkdir()
    (disk / "a.wav").touch()
    (corpus / "part").symlink_to(disk)
    (disk / "back").symlink_to(corpus)
    assert find_audio(corpus) == [corpus / "part" / "a.wav"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(AudioError, match="absent: no such folder"):
        find_audio(tmp_path / "absent")


def test_camcorder_files_are_found_and_source_code_is_passed_over(tmp_path, encode, sound):
    stream = encode("a.ts", "mp2", sound(1)).read_bytes()
    (tmp_path / "b.TS").write_bytes(stream[100:])
    encode("c.m2ts", "mp2", sound(1)).rename(tmp_path / "c.MTS")
    encode("d.mpg", "mp2", sound(1)).rename(tmp_path / "d.MOD")
    others = [tmp_path / name for name in ("go.mod", "index.mts", "index.ts", "notes.txt")]
    for path in [*others, *(tmp_path / f"e.{each}" for each in ("BWF", "dv", "eac3", "mxf"))]:
        path.write_text("G" * 1000)
    found = search_folder(tmp_path)
    assert [path.stem for path in found.recordings] == [*"abcdeeee"]
    assert found.passed_over == others
