"""LJSpeech's metadata.csv: ID|TEXT or ID|TEXT|NORMALISED TEXT, with recordings in wavs/."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from rapidfuzz import fuzz, utils

from sonant.corpus import table
from sonant.corpus.columns import names_text
from sonant.corpus.fields import EntryError, make_utterance
from sonant.corpus.lines import plain_suffix, read_lines
from sonant.corpus.paths import AudioFinder, has_audio_suffix
from sonant.corpus.table.rows import read_unpadded
from sonant.errors import CorpusError
from sonant.records import Utterance

DESCRIPTION = "LJSpeech's metadata.csv"

_TITLE_OF_NAMES = re.compile(r"\D*(id|name|audio|file|wav|clip|utt)\D*", re.IGNORECASE)
# Words, and not an id. A spreadsheet pads a title with bars.
_TITLE = re.compile(r" |^\D{4,}$")
_LEAST_RESEMBLANCE = 50  # Out of 100.


def matches(path: Path) -> bool:
    """Whether `path` has bars and no header, and is named as a table or names a recording."""
    if not path.is_file():
        return False
    first = next((line for _, line in table.read_first_lines(path) if "|" in line), None)
    if first is None or table.has_header(path):
        return False
    if plain_suffix(path) in table.SUFFIXES:
        return True
    folder, name = path.parent, first.partition("|")[0].strip(' "\t')
    return name.isprintable() and has_audio_suffix(AudioFinder(folder).locate(folder / name).name)


def is_listing(path: Path) -> bool:
    """Whether a file that lies in a folder is of this form."""
    return plain_suffix(path) in table.SUFFIXES and matches(path)


def read(path: Path, *, format_1: bool = False) -> Iterator[Utterance]:
    """Yield an utterance for each line, with the normalised text where there is one."""
    folder = path.parent.resolve()
    finder, pairs = AudioFinder(folder, "wavs", format_1=format_1), []
    is_above_the_rows = True
    for number, line in read_lines(path) if format_1 else read_unpadded(path):
        name, *texts = _split(line)
        if not (name or any(texts)):
            continue
        try:
            normalised = "".join(texts[1:2])
            fields = {"audio": name, "text": normalised or "".join(texts[:1])}
            utterance = make_utterance(fields, folder)
            audio = finder.locate(utterance.audio)
            is_recording = has_audio_suffix(audio.name)
            if is_above_the_rows and not is_recording:
                is_padded_title = not (format_1 or any(texts)) and _TITLE.search(name)
                if is_padded_title or _is_heading(name, texts):
                    continue
            if not texts or any(texts[2:]):
                raise EntryError(
                    f"{len(texts)} bars, where ID|TEXT or ID|TEXT|NORMALISED TEXT is expected. "
                    "Mend the line, or name the columns in a header such as audio|speaker|text"
                )
            if (" " in name or '"' in name) and not is_recording:
                raise EntryError(
                    f"{name[:60]!r} is not the name of a recording. Start each line with one, and "
                    "keep each text on one line."
                )
        except EntryError as error:
            raise error.at(path, f"line {number}") from None
        is_above_the_rows = False
        if normalised:
            pairs.append((texts[0], normalised))
        audio = audio if is_recording else Path(f"{audio}.wav")
        yield msgspec.structs.replace(utterance, audio=audio)
    _check_third_column(path, pairs)


def _is_heading(name: str, texts: list[str]) -> bool:
    """Whether a line is a title, a declared separator or a header."""
    if not texts or name.lower() in ("id", "sep="):
        return True
    return bool(_TITLE_OF_NAMES.fullmatch(name[:100])) and any(map(names_text, texts))


def _split(line: str) -> list[str]:
    """Quotes are part of the text, unless a CSV writer has clearly escaped them."""
    cells = line.split("|")
    if line.startswith('"') or '""' in line:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter="|", strict=True))
    if len(cells) == 1:
        # A spreadsheet that took the row for one cell has quoted all of it.
        cells = cells[0].split("|")
    return [cell.strip() for cell in cells]


def _check_third_column(path: Path, pairs: list[tuple[str, str]]) -> None:
    """Lists for several voices look the same, with the speaker in the third place."""
    seconds, thirds = {second for second, _ in pairs}, {third for _, third in pairs}
    lost_its_words = any(" " in each for each in seconds) and all(" " not in x for x in thirds)
    # Numbers and symbols are spelled out beyond recognition.
    resemblances = [
        fuzz.ratio(second[:200], third[:200], processor=utils.default_process)
        for second, third in pairs
        if any(map(str.isalpha, second)) and not any(map(str.isdigit, second))
    ]
    is_unlike = 2 * sum(each < _LEAST_RESEMBLANCE for each in resemblances) > len(resemblances)
    # Labels in the second column leave no doubt that the third is the text.
    is_unlike = is_unlike and 2 * len(seconds) > len(thirds)
    if thirds and (is_unlike or lost_its_words or 2 * len(thirds) <= len(seconds)):
        raise CorpusError(
            f"The third column of {path} holds cells such as {min(thirds)[:40]!r}, and does not "
            "look like the second one normalised. Name the columns in a header, such as "
            "audio|text|speaker"
        )
