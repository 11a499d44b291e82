"""What a script or a subtitle holds beside its speech: speakers' labels, and sound cues."""

import bisect
from collections.abc import Iterator

import regex

from sonant.text.tags import remove_tags

SIGNS = "♩♪♫♬>"
"""They mark song, or a change of speaker, and are never read aloud."""

_PICTURE = r"\p{Extended_Pictographic}[\p{Emoji_Modifier}\ufe0f\u200d]*"
_UNREAD = regex.compile(rf"[{SIGNS}]|{_PICTURE}|^#(?=\p{{L}})")
# At the edge of a line these mark song, an item or a turn. Elsewhere they may be read.
_LONE_SIGNS = regex.compile(
    r"(?<=^[-–—>\ \t]{0,8})(?:[#*¶•~/]+|[-–—]+)(?!\S)|(?<!\S)[#*¶•~/]+(?=[^\S\n]*$)",
    regex.MULTILINE,
)
_WORD_OF_NAME = r"[^\s:：.!?,;\"“”\[\]()*]{1,30}\.?"
_NAME = rf"""(?:{_WORD_OF_NAME}[ ]){{0,2}}{_WORD_OF_NAME}
    |(?:(?!\p{{Ll}}){_WORD_OF_NAME}[ ]){{3,4}}{_WORD_OF_NAME}"""
_ASIDE = r"(?:\[[^\[\]\n]{1,60}\]|\([^()\n]{1,60}\))"  # A time, a sound, or a manner.
_LABEL = regex.compile(
    rf"""^[^\S\n]*(?:(?:[-–—]|>>+)[^\S\n]*)?(?:{_ASIDE}[ ]?){{0,2}}\*{{0,2}}
    (?:(?P<name>{_NAME})|[\[(](?P<name>{_NAME})[\])])
    \*{{0,2}}(?:[ ]?{_ASIDE}){{0,2}}\*{{0,2}}[ ]?[:：][*_]{{0,2}}(?=\s|$)""",
    regex.MULTILINE | regex.VERBOSE,
)
_NEW_TURN = regex.compile(r"^[-–—]|>>|[:：](?!\d)|^[\[(]\p{Lu}[^\])]*[\])]")
_BRACKETED = regex.compile(
    r"\[[^\[\]]{1,120}\]|［[^［］]{1,120}］|\{[^{}]{1,120}\}|<[^<>\s][^<>]{0,40}>"
    r"|(?P<aside>\([^()]{1,120}\)|（[^（）]{1,120}）|\*[^*\n]{1,60}\*)"
)
_OPENS_A_LINE = regex.compile(r"(?<=(?:^|\n|[:：])[-–—>♪♫ \t]{0,8})")
_WORD, _LETTER = regex.compile(r"[^\s\x1c-\x1f]+"), regex.compile(r"[\p{L}\p{N}]")


def find_annotations(text: str) -> list[range]:
    """The runs of whitespace-separated words that look like a label or a sound cue.

    "Note:" and "[the President]" look the same, so the audio must tell which are read aloud.
    """
    words = list(_WORD.finditer(text))
    ends, runs = [word.end() for word in words], []
    for start, end in _spans(text):
        first, last = bisect.bisect(ends, start), bisect.bisect_left(ends, end)
        outside = text[words[first].start() : start] + text[end : ends[last]]
        if not _LETTER.search(outside):
            runs.append(range(first, last + 1))
    return runs


def speaker_of(label: str) -> str | None:
    """The name in the annotations that start a line, if they have one."""
    found = _LABEL.match(label)
    return found and (found["name"].strip("_ ") or None)


def changes_speaker(label: str) -> bool:
    """Whether annotations may start another's turn, as `>>`, a dash and `[BOB]` do."""
    return bool(_NEW_TURN.search(label))


def without_signs(word: str) -> str:
    """Without those that are never read aloud."""
    return _UNREAD.sub(" ", word).strip()


def _spans(text: str) -> Iterator[tuple[int, int]]:
    yield from (found.span() for found in _LABEL.finditer(text))
    yield from (found.span() for found in _LONE_SIGNS.finditer(text))
    for found in _BRACKETED.finditer(text):
        # Parentheses in mid-sentence are mostly the author's, and are read.
        aside = found["aside"]
        is_cue = not aside or aside.isupper() or not remove_tags(aside).strip()
        if is_cue or _OPENS_A_LINE.match(text, found.start()):
            yield found.span()
