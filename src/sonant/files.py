"""Atomic writes and file locks, so that neither a crash nor a second process loses a file."""

import contextlib
import errno
import functools
import itertools
import os
import re
import secrets
import shutil
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from sonant.errors import SonantError, UsageError

if sys.platform != "win32":
    import fcntl

# One letter before the colon is a Windows drive. `pathlib` may have made two slashes one.
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):/+(?P<rest>.*)", re.DOTALL)
_LOCK_FILE = re.compile(r"\..*\.sonant-[0-9a-f]{8}\.lock\.tmp", re.DOTALL)
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_FIXES = {
    errno.ENOSPC: "Free some space on that disk, or write to another.",
    errno.EDQUOT: "Free some of your quota, or write to another disk.",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or write to another disk.",
    errno.EROFS: "Write to another disk.",
    errno.ENAMETOOLONG: "Use a shorter name.",
}

Stamp = tuple[int, int, int, int]


class WriteError(SonantError, OSError):
    """A file cannot be written. It keeps the system's `errno`, `strerror` and `filename`."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename or 'a file'}: {explain(self)}"


def explain(error: OSError) -> str:
    """The system's reason for an error, and the fix if there is a usual one."""
    return f"{error.strerror or error.args[-1]}. {_FIXES.get(error.errno or 0, '')}".strip()


@contextlib.contextmanager
def writing(name: object) -> Iterator[None]:
    """Turn any `OSError` into a `WriteError` that names the file, as a failed `write` does not."""
    try:
        yield
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(name)) from error


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Write beside `path`, then rename. If `durable`, the content is on the disk before that.

    A link is written through, and a file keeps its permissions. A read-only file, a device and a
    pipe are refused.
    """
    with _staged(path, content, durable=durable) as (temporary, real):
        temporary.replace(real)


class OutputFile:
    """A file that is checked before the work and written after it, unless it changes meanwhile.

    The caller decides whether the file that is there at the start may be replaced.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._stamp = path, stamp(path)

    def check(self, option: str) -> None:
        """Raise a `UsageError` that names the option, if `write` is bound to fail."""
        check_local(self.path, option)
        if reason := why_not_replaceable(self.path):
            raise UsageError(f"Cannot write {option} {self.path}: {reason}.")
        folder = _link_target(self.path).absolute().parent
        check_writable(folder, f"{option} {self.path}")

    def has_changed(self) -> bool:
        """Whether writing would destroy a file, or an edit, that was not there at the start."""
        return stamp(self.path) not in (None, self._stamp)

    def write(self, content: bytes) -> None:
        """As `write_atomically`, and make the folder if it is missing."""
        with writing(self.path):
            _link_target(self.path).parent.mkdir(parents=True, exist_ok=True)
        with _staged(self.path, content, durable=True) as (temporary, real):
            if self._stamp is not None and stamp(real) == self._stamp:
                temporary.replace(real)
            elif not _rename_if_free(temporary, real):
                raise self.conflict()

    def conflict(self) -> WriteError:
        """The error for a file that `has_changed`."""
        return _conflict(self.path, "appeared" if self._stamp is None else "was changed")


def check_new_folder(path: str | os.PathLike[str], name: str) -> None:
    """Refuse, before any work, a place where `new_folder` would fail. `name` is its argument's."""
    check_local(path, name)
    folder = Path(path).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(
            f"{path} already exists and is not an empty folder. Nothing was changed: "
            f"give {name} a new folder."
        )
    if folder == Path.cwd():  # It would be replaced while the caller is in it.
        raise UsageError(f"{name} cannot be the current folder. Name a folder inside it.")
    check_writable(folder.parent, f"{name} {path}")


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Give a hidden folder to fill. It then becomes `path`, which must be missing or empty."""
    real = path.resolve()
    with writing(path):
        real.parent.mkdir(parents=True, exist_ok=True)
        with _temporary(real) as folder:
            folder.mkdir()
            _copy_permissions(real, folder)
            yield folder
            try:
                folder.replace(real)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                    raise
                raise _conflict(path, "was filled") from error


def clear_leftovers(folder: Path) -> None:
    """Remove the temporary files and folders that killed processes left in a folder.

    A writer holds a lock file for each, so one whose lock can be taken is stale.
    """
    try:
        names = os.listdir(folder)  # noqa: PTH208 (several times faster on a large folder)
    except OSError:  # A missing folder has none, and writing needs no right to list.
        return
    for name in filter(_LOCK_FILE.fullmatch, names):
        # Another user's lock file cannot be opened, and stays.
        with contextlib.suppress(OSError), (folder / name).open("r+b") as file:
            if lock(file, wait=False):
                _remove(folder / name)


def lock(file: BinaryIO, *, wait: bool = True) -> bool:
    """Hold a file until it is closed, and say whether that worked: some systems have no locks."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            return True
    return False


def stamp(path: Path) -> Stamp | None:
    """What changes whenever a file is written or replaced, or None if there is no file to see."""
    try:
        status = path.stat()
    except OSError:
        return None
    # A program can set the time of the last write back, but not that of the last change.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def why_not_replaceable(path: Path) -> str | None:
    """The reason and the fix, if what is at `path` must stay."""
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return explain(error).removesuffix(".")
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a device or a pipe"
        return f"it is {kind}. Give the name of a file"
    # The system lets root write to anything, and lets anyone rename over a read-only file.
    if not (mode & 0o222 and os.access(path, os.W_OK)):
        return "it is read-only. Make it writable, or write elsewhere"
    return None


def check_writable(folder: Path, option: str) -> None:
    """Refuse a folder that can be neither made nor written to."""
    folder = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"Cannot write {option}: {folder} is not a folder open to writing.")


def check_local(path: str | os.PathLike[str], option: str) -> None:
    """Refuse a URL, which would otherwise become a local folder with a name such as `gs:`."""
    if found := _URL.match(os.fspath(path)):
        raise UsageError(
            f"{option} {found['scheme']}://{found['rest']} is a URL, and Sonant writes only to "
            "this machine's file system. Name a local path and copy the result afterwards, or "
            "mount the storage and name a path under the mount."
        )


def starts_with_mark(path: Path, mark: str) -> bool:
    """Whether a file has `mark` near its start, which shows that Sonant wrote it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(4_096)


def free_name(path: Path, suffix: str = "") -> Path:
    """The first of `path`, `path-2`, `path-3` and so on, each with `suffix`, that is not taken."""
    numbers = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    names = (path.with_name(f"{path.name}{number}{suffix}") for number in numbers)
    return next(each for each in names if not each.exists())


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """The JSON lines of a run's own file, without one that a kill or a full disk cut short."""
    if path.exists():
        with path.open("rb") as file:
            for text in file:
                with contextlib.suppress(msgspec.MsgspecError):
                    yield msgspec.json.decode(text, type=dict)


# Listing a folder for each file written to it would take quadratic time.
_clear_leftovers_once = functools.lru_cache(maxsize=4_096)(clear_leftovers)


@contextlib.contextmanager
def _staged(path: Path, content: bytes, *, durable: bool) -> Iterator[tuple[Path, Path]]:
    """A temporary file that holds `content`, and the file that it is to become."""
    with writing(path):
        if reason := why_not_replaceable(path):
            raise OSError(errno.EACCES, reason)
        real = _link_target(path)
        _clear_leftovers_once(real.absolute().parent)
        with _temporary(real) as temporary:
            with temporary.open("xb") as file:
                _copy_permissions(real, temporary)
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            yield temporary, real


@contextlib.contextmanager
def _temporary(beside: Path) -> Iterator[Path]:
    """A hidden name for a file or a folder, with a lock file. Both are removed afterwards."""
    while True:
        # A name may already be as long as the file system allows.
        lock_file = beside.with_name(f".{beside.name[:48]}.sonant-{secrets.token_hex(4)}.lock.tmp")
        with _removing(lock_file), lock_file.open("xb") as file:
            lock(file)
            if lock_file.exists():  # Until it was locked, another process could take it for stale.
                yield _temporary_of(lock_file)
                return


@contextlib.contextmanager
def _removing(lock_file: Path) -> Iterator[None]:
    """Clean up after a block, even on a signal that ends Python without unwinding it."""

    def stop(number: int, _: object) -> None:
        _remove(lock_file)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = _STOP_SIGNALS if is_main else []
    fatal = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, stop)
        yield
    finally:
        _remove(lock_file)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _rename_if_free(source: Path, target: Path) -> bool:
    """Unlike a rename, a hard link never takes the place of a file."""
    try:
        os.link(source, target)
    except OSError:
        # FAT, and many network and FUSE file systems, have no hard links.
        if os.path.lexists(target):
            return False
        source.rename(target)
    return True


def _conflict(path: Path, event: str) -> WriteError:
    reason = f"it {event} during the run, so it was left as it is. Move it away, and run again"
    return WriteError(errno.EEXIST, reason, str(path))


def _link_target(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _copy_permissions(earlier: Path, new: Path) -> None:
    # There may be nothing earlier, FAT has no permissions, and only root may give a file away.
    with contextlib.suppress(OSError):
        shutil.copymode(earlier, new)
        if sys.platform != "win32":
            os.chown(new, -1, earlier.stat().st_gid)
            os.chown(new, earlier.stat().st_uid, -1)


def _temporary_of(lock_file: Path) -> Path:
    return lock_file.with_name(lock_file.name.removesuffix(".lock.tmp") + ".tmp")


def _remove(lock_file: Path) -> None:
    """The lock file goes last, so that the next run finds whatever this one cannot remove."""
    with contextlib.suppress(OSError):
        if (temporary := _temporary_of(lock_file)).is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)
        lock_file.unlink()
