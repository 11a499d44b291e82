"""Requests to the Hugging Face hub, with their progress and the causes of their failures.

The hub's client is slow to import, so a model that is in the cache does not import this module.
"""

import errno
import os
import sys
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import are_progress_bars_disabled
from tqdm import tqdm

_TIMEOUT_SECONDS = 10
_SMALLEST_SHOWN_BYTES, _SECONDS_BETWEEN_LINES = 2_000_000, 15


def find_commit(hub_id: str, name: str, *, revision: str, must_answer: bool) -> str | None:
    """The commit that a revision names, going by one of its files. None if the hub is busy.

    Ask this first, since a download hides the cause of a failure, or waits minutes for a dead hub.
    """
    try:
        url = huggingface_hub.hf_hub_url(hub_id, name, revision=revision)
        return huggingface_hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).commit_hash
    except errors.HfHubHTTPError:
        if must_answer:
            raise
        return None  # The download tries a busy hub again, and raises the same if that fails.


def list_files(hub_id: str, revision: str) -> list[str]:
    return huggingface_hub.list_repo_files(hub_id, revision=revision)


def download(hub_id: str, name: str, *, revision: str, replace: bool = False) -> Path:
    """Put a file in the hub's cache. If it is large, show its size and the progress."""

    class Progress(_Progress):
        title = f"Downloading {hub_id} ({name})"

    return Path(
        huggingface_hub.hf_hub_download(
            hub_id, name, revision=revision, force_download=replace, tqdm_class=Progress
        )
    )


class _Progress(tqdm):
    """A bar on a terminal. Elsewhere, or under another bar, a line now and then."""

    title: str
    disable: bool

    def __init__(self, *, total: int | None = None, initial: int = 0, **_: Any) -> None:
        self._last_shown: int | None = None
        self._is_bar = sys.stderr.isatty() and sys.stderr is sys.__stderr__
        is_shown = (total or 0) >= _SMALLEST_SHOWN_BYTES and not are_progress_bars_disabled()
        if is_shown and self._is_bar:  # One line has no room for both.
            print(self.title, file=sys.stderr)
        start = "{bar} " if self._is_bar else "{desc}: "
        super().__init__(
            desc=self.title,
            total=total,
            initial=initial,
            unit_scale=True,
            bar_format=start + "{n_fmt}B of {total_fmt}B, {remaining} left",
            mininterval=0.2 if self._is_bar else _SECONDS_BETWEEN_LINES,
            maxinterval=_SECONDS_BETWEEN_LINES,
            miniters=1,
            disable=not is_shown,
        )

    def display(self, msg: str | None = None, pos: int | None = None) -> Any:
        if self._is_bar:
            return super().display(msg, pos)
        if self.n != self._last_shown:
            self._last_shown = self.n
            print(str(self).removesuffix(", ? left"), file=sys.stderr, flush=True)
        return None

    def close(self) -> None:
        if self._is_bar:
            super().close()
        elif not self.disable:
            self.display()
            self.disable = True

    # With these two, the Xet downloader draws one bar and not two.
    def update_transfer(self, num_bytes: int) -> None: ...
    def set_transfer_postfix_str(self, *_: Any, **__: Any) -> None: ...


def explain(error: BaseException, hub_id: str) -> str:
    """The client wraps most failures in one error, so its causes are searched too."""
    cause: BaseException | None = error
    while cause:
        if reason := _http_reason(cause, hub_id) or _local_reason(cause):
            return f"{hub_id} is not a folder, and cannot be downloaded: {reason}"
        cause = cause.__cause__
    return f"The download of {hub_id} failed: {error}. Try again."


def _http_reason(error: BaseException, hub_id: str) -> str | None:
    if not isinstance(error, errors.HfHubHTTPError):
        return None
    status, hub = error.response.status_code, "the Hugging Face hub"
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Accept its terms at {constants.ENDPOINT}/{hub_id}, and set HF_TOKEN."
    if isinstance(error, errors.DisabledRepoError):
        return f"{hub} has disabled it. Use another model."
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such branch, tag or commit. Check the spelling of what follows the @."
    if isinstance(error, errors.EntryNotFoundError):
        name = error.response.url.path.rpartition("/")[2]
        return f"its repository has no {name}. Give a model that Transformers or Sonant saved."
    if isinstance(error, errors.RepositoryNotFoundError) or status == HTTPStatus.NOT_FOUND:
        return f"{hub} has no such model. Check its spelling or, if it is private, set HF_TOKEN."
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"{hub} denied access (HTTP {status}). Set HF_TOKEN to a token that may read it."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"{hub}'s rate limit was reached (HTTP 429). Try again later, or set HF_TOKEN."
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return f"{hub} has a server error (HTTP {status}). Try again later."
    return f"{hub} answered HTTP {status}. Check HF_ENDPOINT and any proxy, or try again later."


def _local_reason(error: BaseException) -> str | None:
    # By name, since the client's versions use different HTTP libraries.
    kinds, hub = {kind.__name__ for kind in type(error).__mro__}, constants.ENDPOINT
    cache, move = constants.HF_HUB_CACHE, "set HF_HOME to another folder."
    if isinstance(error, errors.HFValidationError):
        return "it is not a valid hub id. Check its spelling."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "offline mode is on, and the cache lacks all or part of it. Unset HF_HUB_OFFLINE."
    if isinstance(error, errors.FileMetadataError):
        return f"{hub} does not answer as a Hugging Face hub. Check HF_ENDPOINT and any proxy."
    if "TimeoutException" in kinds:
        return f"the request to {hub} timed out. Check the connection, or try again later."
    if "RemoteProtocolError" in kinds or "Consistency check failed" in str(error):
        return f"the transfer from {hub} was cut off. Check the connection, and run this again."
    if "TransportError" in kinds:
        return f"the connection to {hub} failed ({error}). Check the network, and try again."
    # By text, since the Xet downloader gives no error number.
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        return f"the disk of {cache} is full. Free some space, or {move}"
    if any(os.strerror(code) in str(error) for code in (errno.EACCES, errno.EROFS)):
        return f"{cache} cannot be written. Change its permissions, or {move}"
    return None
