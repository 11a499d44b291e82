"""Text to IPA, by the user's own eSpeak NG.

That program is under the GPL, so it is run as a subprocess and never linked. Text reaches it on
standard input alone, without the characters that it would take for markup or commands.
"""

import re
import shutil
import subprocess
import unicodedata
from collections.abc import Sequence

import regex

from sonant.errors import MissingProgramError, ModelError

MAX_CLAUSE_CHARACTERS = 200
"""eSpeak NG reads lines of up to 1,000 bytes, and cuts a longer one anywhere."""

# Another name could be a path, or an MBROLA voice, for which eSpeak NG would start that program.
_LANGUAGE = re.compile(r"(?!mb\b)[a-z]{2,4}(?:-[a-z0-9]{1,12}){0,5}", re.IGNORECASE)
# Phonemes go between double brackets, and a command follows U+0001.
_MARKUP = regex.compile(r"[\[\]\p{Cc}\p{Cs}\p{Zl}\p{Zp}]")
# A clause may give any number of lines, so one of phonemes that no text has parts the clauses.
_SEPARATOR = "[[s'@s'@sss'@]]"
_LANGUAGE_SWITCH = re.compile(r"\([^()\s]*\)")
# Even with -q it synthesises, so the fastest speech takes the least time. The phonemes stay.
_OPTIONS = ("-q", "--ipa", "-b", "1", "-s", "449", "-z")


def is_language_name(name: str) -> bool:
    """Whether `name` has the form of an eSpeak NG language, such as "de" or "en-gb-scotland"."""
    return bool(_LANGUAGE.fullmatch(name))


def find_espeak() -> str:
    """The path of the program."""
    if path := shutil.which("espeak-ng"):
        return path
    raise MissingProgramError(
        "This voice takes its phonemes from eSpeak NG, and espeak-ng is not on PATH. Install it: "
        "`sudo apt install espeak-ng`, `sudo dnf install espeak-ng` or `brew install espeak-ng`."
    )


def phonemize(clauses: Sequence[str], language: str) -> list[str]:
    """The IPA of each clause, in NFD, with a space between words and no punctuation."""
    if not is_language_name(language):
        raise _unknown_language(language)
    lines = [_SEPARATOR]
    for clause in clauses:
        lines += _MARKUP.sub(" ", clause), _SEPARATOR
    command, text = [find_espeak(), *_OPTIONS, "-v", language], "\n".join([*lines, ""]).encode()
    try:
        done = subprocess.run(command, input=text, capture_output=True, check=False)
    except OSError as error:
        raise MissingProgramError(f"Cannot run {command[0]}: {error.strerror}.") from error
    output, complaint = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
    if "voice does not exist" in complaint:
        raise _unknown_language(language)
    *parts, _ = output.split(output.partition("\n")[0] + "\n")[1:] or [""]
    if done.returncode or len(parts) != len(clauses):
        cause = complaint.strip()[-200:] or f"it ended with status {done.returncode}"
        raise MissingProgramError(f"eSpeak NG could not read this text: {cause}")
    words = (_LANGUAGE_SWITCH.sub("", part).split() for part in parts)
    return [unicodedata.normalize("NFD", " ".join(each)) for each in words]


def _unknown_language(language: str) -> ModelError:
    return ModelError(
        f"eSpeak NG has no language {language!r}. `espeak-ng --voices` lists those that it has."
    )
