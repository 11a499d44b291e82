"""Writing a file: nothing of the user's is lost, and nothing of ours is left behind."""

import errno
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from sonant.errors import UsageError
from sonant.files import (
    OutputFile,
    WriteError,
    check_local,
    clear_leftovers,
    new_folder,
    write_atomically,
)

WRITERS = [write_atomically, lambda path, content: OutputFile(path).write(content)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names():
    return sorted(path.as_posix() for path in Path().rglob("*"))


@pytest.mark.parametrize("path", ["gs://bucket/run", Path("s3://bucket/run"), "hf://a/b"])
def test_a_url_is_refused(path):
    with pytest.raises(UsageError, match=r"--out \w+://\w+/\w+ is a URL"):
        check_local(path, "--out")
    for local in ("C:/run", "run/12:30/a", "./gs:/a", "take:2"):
        check_local(local, "--out")


@pytest.mark.parametrize("write", WRITERS)
def test_a_link_is_written_through_and_permissions_are_kept(write):
    Path("store").mkdir()
    Path("link").symlink_to("store/real")
    write(Path("link"), b"first")
    Path("store/real").chmod(0o640)
    write(Path("link"), b"second")
    assert Path("link").is_symlink() and Path("store/real").read_bytes() == b"second"
    assert stat.S_IMODE(Path("store/real").stat().st_mode) == 0o640
    assert names() == ["link", "store", "store/real"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("kept", "read-only"), ("link", "read-only"), ("pipe", "a pipe"), ("loop", "symbolic links")],
)
def test_what_must_stay_is_refused(name, reason):
    Path("kept").write_text("mine")
    Path("kept").chmod(0o444)
    Path("link").symlink_to("kept")
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")
    with pytest.raises(UsageError, match=f"--output {name}: .*{reason}"):
        OutputFile(Path(name)).check("--output")
    for write in WRITERS:
        with pytest.raises(WriteError, match=f"{name}: .*{reason}"):
            write(Path(name), b"new")
    assert Path("kept").read_text() == "mine" and Path("pipe").is_fifo()
    assert names() == ["kept", "link", "loop", "pipe"]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_or_changes_stays(monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=OSError(errno.EPERM, "No links")))
    path = Path("new/a.txt")
    late = OutputFile(path)
    OutputFile(path).write(b"theirs")
    with pytest.raises(WriteError, match=r"a\.txt: it appeared during the run"):
        late.write(b"ours")
    late = OutputFile(path)
    path.write_bytes(b"theirs, edited")
    with pytest.raises(WriteError, match="was changed during the run"):
        late.write(b"ours")
    assert path.read_bytes() == b"theirs, edited"
    path.unlink()
    late.write(b"ours")
    assert path.read_bytes() == b"ours" and names() == ["new", "new/a.txt"]


def test_a_folder_that_is_filled_meanwhile_stays():
    with pytest.raises(WriteError, match="out: it was filled"), new_folder(Path("out")) as folder:
        (folder / "ours").touch()
        Path("out").mkdir()
        Path("out/theirs").touch()
    assert names() == ["out", "out/theirs"]


def test_a_full_disk_names_the_file_and_the_fix(monkeypatch):
    Path("a.txt").write_text("earlier")
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=full))
    with pytest.raises(WriteError, match=r"^Cannot write a\.txt: No space .* Free some space"):
        write_atomically(Path("a.txt"), b"new")
    with (
        pytest.raises(WriteError, match=r"^Cannot write out: No space"),
        new_folder(Path("out")) as folder,
    ):
        write_atomically(folder / "a.txt", b"new")
    assert names() == ["a.txt"] and Path("a.txt").read_text() == "earlier"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_writer_leaves_nothing_for_good(number):
    program = """if True:
        import pathlib, signal, time
        from sonant.files import new_folder
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with new_folder(pathlib.Path("out")) as folder:
            (folder / "weights").touch()
            print(flush=True)
            time.sleep(60)
    """
    Path(".out.mine.tmp").mkdir()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as writer:
        writer.stdout.readline()
        in_use = names()
        clear_leftovers(Path())
        assert names() == in_use and len(in_use) == 4
        assert len(list(Path().glob(".out.*.tmp"))) == 3  # A run folder knows leftovers by this.
        writer.send_signal(number)
    assert writer.returncode == -number
    if number == signal.SIGKILL:
        assert names() == in_use
        write_atomically(Path("other"), b"")
        Path("other").unlink()
    assert names() == [".out.mine.tmp"]
