import pytest

from sonant.audio import find_audio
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
