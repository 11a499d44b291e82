"""What `sonant transcribe` shows on a terminal, as a terminal emulator draws it."""

import contextlib
import os
import pty
import select
import sys
import termios

import pyte
import pytest
from rich.console import Console

from sonant.cli import terminal
from sonant.errors import AudioError, warn
from sonant.records import Segment, Transcript

SENTENCES = ["It is [b]one[/b].", "Then, well past the terminal's right edge, come two.", "Три."]
TEXT = " ".join(SENTENCES)


class Terminal:
    def __init__(self, columns):
        self._controller, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (20, columns))
        self._screen, self.received = pyte.Screen(columns, 20), b""
        self._stream = pyte.ByteStream(self._screen)

    def shown(self):
        while select.select([self._controller], [], [], 0.02)[0]:
            self.received += (data := os.read(self._controller, 4096))
            self._stream.feed(data)
        return [row.rstrip() for row in self._screen.display if row.strip()]

    def close(self):
        os.close(self._controller)
        os.close(self.device)


class FakeRecognizer:
    """It looks at the terminal before each segment. A file's name says what else it does."""

    def __init__(self, look):
        self.look, self.seen = look, []

    def transcribe_all(self, paths, *, on_segment, progress, **_):
        for path in paths:
            for count, text in enumerate(SENTENCES):
                progress("Seconds", count, 3)
                self.seen.append(self.look())
                if count == 1 and path.name == "warns":
                    warn("Odd.")
                if count == 1 and path.name == "fails":
                    yield AudioError("Broken.")
                    break
                if on_segment:
                    on_segment(Segment(0, 1, text))
            else:
                yield Transcript(str(path), 1, TEXT, ())


@pytest.fixture
def run(sonant, monkeypatch):
    """Gives the terminal, and the rows that it showed before each segment."""

    def run(*arguments, streams=("stdout", "stderr"), columns=100):
        screen = stack.enter_context(contextlib.closing(Terminal(columns)))
        recognizer = FakeRecognizer(screen.shown)
        with monkeypatch.context() as patch:
            patch.setattr("sonant.loading.load_recognizer", lambda *_, **__: recognizer)
            patch.setattr(Console, "_environ", {"TERM": "xterm", "COLUMNS": str(columns)})
            for name in streams:
                file = os.fdopen(os.dup(screen.device), "w", buffering=1, encoding="utf-8")
                patch.setattr(sys, name, stack.enter_context(file))
            sonant("transcribe", *arguments)
        return screen, recognizer.seen

    with contextlib.ExitStack() as stack:
        yield run


def test_text_appears_as_it_is_known_and_takes_turns_with_the_bar(run):
    screen, seen = run("a", "b")
    assert "left" in seen[0][0] and seen[1:3] == [SENTENCES[:1], [" ".join(SENTENCES[:2])]]
    assert seen[3][0] == TEXT and "left" in seen[3][1]
    assert screen.shown() == [TEXT, TEXT]


def test_a_line_wider_than_the_terminal_loses_nothing(run):
    screen, _ = run("a", "b", columns=len(SENTENCES[0]))
    assert "".join(screen.shown()).replace(" ", "") == 2 * TEXT.replace(" ", "")


def test_a_terminal_gets_the_bytes_that_a_pipe_gets(run):
    screen, _ = run("a", "warns", streams=["stdout"])
    screen.shown()
    assert screen.received.decode() == f"{TEXT}\r\n" * 2


def test_a_message_starts_its_own_row(run):
    screen, _ = run("warns", "fails", "a")
    first, rest = SENTENCES[0], TEXT.removeprefix(SENTENCES[0])
    assert screen.shown() == [first, "warning: Odd.", rest, first, "error: Broken.", TEXT]


def test_other_formats_come_whole(run):
    screen, seen = run("a", "--format=json", streams=["stdout"], columns=200)
    assert seen == [[]] * 3 and TEXT in screen.shown()[0]


def test_without_a_terminal_long_work_prints_a_line_now_and_then(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(terminal.time, "monotonic", lambda: now[0])
    with terminal.progress_bar() as progress:
        for now[0] in range(0, 150, 10):
            progress("Transcribing", now[0], 2_000)
    assert capsys.readouterr().err.splitlines() == [
        "note: Transcribing: 60 of 2,000",
        "note: Transcribing: 120 of 2,000",
    ]
