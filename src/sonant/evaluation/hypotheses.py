"""Files of hypotheses: writing one, and finding the utterance of each line of any tool's."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from sonant.corpus import lines, manifest
from sonant.corpus.channels import as_numbers
from sonant.corpus.fields import AUDIO_KEYS, BLANKS, EntryError, Row, as_text, parse_seconds
from sonant.corpus.shared_audio import canonical_path
from sonant.corpus.splits import parse_corpus_name
from sonant.errors import CorpusError, UsageError, name_some, note, warn
from sonant.evaluation.normalization import Normalization
from sonant.evaluation.system import Hypotheses, System
from sonant.files import OutputFile, starts_with_mark
from sonant.records import Progress, ScoredUtterance, Utterance, to_json
from sonant.text.scoring import score_utterance

_EXAMPLE = '{"id": "a", "text": "hello"}'
# NeMo and others keep the reference under "text", beside one of the keys before it here.
_TEXT_KEYS = ("pred_text", "predicted_text", "hypothesis", "hyp", "prediction", "text")
_OWN_KEYS = {"", "word_errors", "words", *Utterance.__struct_fields__, *_TEXT_KEYS, *AUDIO_KEYS}
_OUTPUT_KEY = re.compile("asr|decoded|hyp|output|pred|result|transcri", re.IGNORECASE)
_OUTPUT_MARK = '{"word_errors":'
_SLACK_SECONDS = 1e-3
# Python keeps the bytes of a file's name that are not UTF-8 as U+DC80 to U+DCFF.
_NOT_IN_A_PATH = re.compile(r"[\x00-\x1f\ud800-\udc7f\udd00-\udfff]")


class _Line(NamedTuple):
    """A hypothesis, with all that its line says about its utterance."""

    place: str
    text: str
    id: str | None = None
    audio: str | None = None
    offset: float | None = None
    channels: tuple[str, ...] = ()
    other_key: str | None = None  # One that may hold a system's output, beside a reference.

    @property
    def name(self) -> str:
        return (self.id or self.audio or "")[:200]


def hypotheses_system(
    path: Path,
    utterances: Sequence[Utterance],
    *,
    corpus: str | os.PathLike[str],
    language: str | None,
) -> System:
    """A file's hypotheses. A missing one is empty, so that leaving out a hard clip never pays."""
    texts, unscored = read_hypotheses(path, utterances, corpus=parse_corpus_name(corpus)[0])

    def run(kept: Sequence[Utterance], normalization: Normalization, _: Progress) -> Hypotheses:
        if missing := tuple(each.id for each in kept if each.id not in texts):
            warn(
                f"{path} has no line for {len(missing):,} of the {len(kept):,} utterances, so all "
                f"their words count as deleted: {name_some(missing, 5)}."
            )
        scored = [normalization.compare(each, texts.get(each.id, "")) for each in kept]
        seconds = sum(each.duration or 0 for each in kept)
        return Hypotheses(scored, {}, seconds, {"missing": missing, **unscored})

    return System(run, {"Hypotheses": str(path)}, language)


def read_hypotheses(
    path: Path, utterances: Sequence[Utterance], *, corpus: Path
) -> tuple[dict[str, str], dict[str, tuple[str, ...]]]:
    """The hypothesis of each utterance that the file has one for, by the utterance's id.

    It also gives the names of the "extra" lines, and the ids that are "repeated" with one text.

    Raises:
        CorpusError: A line is malformed or could be for several utterances, two lines give one
            utterance different texts, or no line is for any utterance.
    """
    given = _read_lines(path)
    index = _Index(utterances, path.parent, corpus if corpus.is_dir() else corpus.parent)
    found: dict[str, _Line] = {}
    extra: list[str] = []
    repeated: dict[str, None] = {}
    # Where the file has the corpus's ids, a line with any other id is for another utterance.
    ids = {each.id for each in utterances}
    shares_ids = any(line.id in ids for line in given)
    for line in given:
        try:
            is_foreign = shares_ids and line.id is not None and line.id not in ids
            matches = [] if is_foreign else index.find(line)
            for each in matches:
                if (first := found.setdefault(each.id, line)).text.split() != line.text.split():
                    raise EntryError(
                        f"{first.place} has another text for {each.id[:200]!r}. Give each "
                        "utterance its whole text, on one line."
                    )
                if first is not line and len(matches) == 1:
                    repeated[each.id] = None
        except EntryError as error:
            raise error.at(path, line.place) from None
        if not matches:
            extra.append(line.name)
    if not found:
        raise CorpusError(
            f"No line of {path} is for an utterance of {corpus}. The first is for {extra[0]!r}, "
            f"and the first utterance is {utterances[0].id!r}. Give JSON lines with the corpus's "
            f'"id" or "audio", as in {_EXAMPLE}, or Kaldi\'s lines of ID TEXT.'
        )
    other_key = next((line.other_key for line in found.values() if line.other_key), None)
    if other_key and all(
        found[each.id].text == each.text for each in utterances if each.id in found
    ):
        raise CorpusError(
            f"The texts of {path} are the references, letter for letter, and its lines also have "
            f'{other_key[:40]!r}. Rename the key that has the system\'s output to "hypothesis".'
        )
    if index.num_by_name:
        note(f"{index.num_by_name:,} lines of {path} are matched by the names of their recordings.")
    if extra:
        warn(
            f"{len(extra):,} of the {len(given):,} lines of {path} are for no utterance of "
            f"{corpus}, and are not scored: {name_some(extra, 5)}."
        )
    if repeated:
        warn(
            f"{path} repeats the line of {len(repeated):,} utterances, with the same text. Each is "
            f"scored once: {name_some(list(repeated), 5)}."
        )
    texts = {id: line.text for id, line in found.items()}
    return texts, {"extra": tuple(extra), "repeated": tuple(repeated)}


def check_output(path: Path) -> OutputFile:
    """Refuse, before the work starts, to replace anything but earlier hypotheses."""
    file = OutputFile(path)
    file.check("--output")
    if path.exists() and not starts_with_mark(path, _OUTPUT_MARK):
        raise UsageError(f"{path} exists and is no output of evaluate. Give --output a new name.")
    return file


def write_hypotheses(
    file: OutputFile,
    scored: Sequence[ScoredUtterance],
    utterances: Sequence[Utterance],
    corpus_rows: Sequence[Row],
) -> None:
    """A manifest whose rows also have their hypothesis and errors, as `--hypotheses` reads it."""
    by_id, rows = {each.id: each for each in utterances}, []
    others = {row.utterance.id: _other_fields(row) for row in corpus_rows}
    for each in scored:
        counts = score_utterance(each.reference, each.hypothesis)
        own = msgspec.structs.asdict(by_id[each.id]) | {"audio": str(by_id[each.id].audio)}
        row = {
            "word_errors": counts.errors,
            "words": counts.words,
            **own,
            **others.get(each.id, {}),
            "hypothesis": each.written,
        }
        rows.append(to_json({key: value for key, value in row.items() if value is not None}))
    file.write("".join(f"{row}\n" for row in rows).encode())


def _other_fields(row: Row) -> dict[str, object]:
    """Its texts and numbers that are no path, and that no field of the output stands for."""
    paths, fields = {index for index, _ in row.paths}, dict[str, object]()
    for index, (key, value) in enumerate(zip(row.keys, row.values, strict=False)):
        if index in paths or key.strip().lower() in _OWN_KEYS or value in BLANKS:
            continue
        if isinstance(value, str):
            fields[key] = str(value)
        elif isinstance(value, bytes | bool):
            fields[key] = json.loads(value) if isinstance(value, bytes) else value
    return fields


def _read_lines(path: Path) -> list[_Line]:
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise CorpusError(f"{path} {cause}. Give hypotheses as JSON lines or Kaldi text.")
    try:
        given = list(_json_lines(path) if manifest.matches(path) else _kaldi_lines(path))
    except OSError as error:
        raise CorpusError(f"{path} cannot be read ({error.strerror}).") from error
    if not given:
        raise CorpusError(f"{path} has no hypotheses. Check that it was written in full.")
    return given


def _kaldi_lines(path: Path) -> Iterator[_Line]:
    for number, line in lines.read_lines(path):
        id, text = (*line.split(maxsplit=1), "")[:2]
        if "\t" in text:
            raise EntryError(
                "more than two columns. Keep only the id and the hypothesis, with no tab inside it."
            ).at(path, f"line {number}")
        yield _Line(f"line {number}", text, id)


def _json_lines(path: Path) -> Iterator[_Line]:
    for place, entry in lines.read_entries(path, lines.LOSSLESS_JSON):
        try:
            yield _json_line(place, entry)
        except EntryError as error:
            raise error.at(path, place) from None


def _json_line(place: str, entry: object) -> _Line:
    if not isinstance(entry, tuple):
        raise EntryError(f"not an object. Write each hypothesis as {_EXAMPLE}")

    def field(*names: str) -> str | None:
        """The first of these that the line has. A null is an empty cell."""
        for name in names:
            values = [value for key, value in entry if key.strip().lower() == name]
            texts = {"" if value in BLANKS else as_text(value) for value in values}
            if None in texts or len(texts) > 1:
                raise EntryError(f'"{name}" must be one string, as in {_EXAMPLE}')
            if texts:
                return texts.pop()
        return None

    text, id, audio = field(*_TEXT_KEYS), field("id", "utt_id", "utterance_id"), field(*AUDIO_KEYS)
    id, audio = (id or "").strip() or None, (audio or "").strip() or None
    if text is None or not (id or audio):
        lacking = '"text"' if text is None else '"id" or "audio"'
        keys = name_some([repr(key[:40]) for key, _ in entry], 10) or "none"
        raise EntryError(f"no {lacking} is given (the keys are: {keys}). Write {_EXAMPLE}")
    if audio and _NOT_IN_A_PATH.search(audio):
        raise EntryError(
            f"the path {audio[:200]!r} holds a control character, as when a backslash makes \\t or "
            "\\n. Write it with forward slashes."
        )
    channel = dict(entry).get("channel")
    channels = map(as_text, channel if isinstance(channel, list) else [channel])
    offset = parse_seconds("offset", field("offset") or "")
    others = (
        key
        for key, value in entry
        if _OUTPUT_KEY.search(key) and isinstance(value, str) and value != text
    )
    is_named = field(*_TEXT_KEYS[:-1]) is not None
    other_key = None if is_named else next(others, None)
    return _Line(place, text, id, audio, offset, tuple(filter(None, channels)), other_key)


class _Index:
    """Finds utterances by id, else by the path of their recording, else by the end of that path.

    Attributes:
        num_by_name: How many lines were found in the last way.
    """

    def __init__(self, utterances: Sequence[Utterance], folder: Path, corpus_folder: Path) -> None:
        self._corpus_folder = corpus_folder.resolve()
        self._folders = folder.resolve(), Path.cwd(), self._corpus_folder
        self._by_id = {each.id: each for each in utterances}
        self._by_path: dict[tuple[str, str], list[Utterance]] = defaultdict(list)
        self._by_stem: dict[str, list[Utterance]] = defaultdict(list)
        for each in utterances:
            self._by_path[canonical_path(each.audio)].append(each)
            self._by_stem[each.audio.stem].append(each)
        self.num_by_name = 0

    def find(self, line: _Line) -> list[Utterance]:
        """None, one, or several that a corpus lists for the same samples."""
        if each := self._by_id.get(line.id or ""):
            others = line.audio and (
                self._at_path(line.audio) or self._by_stem.get(_pure(line.audio).stem)
            )
            if others and each not in others:
                raise EntryError(
                    f"in the corpus, the id {line.name!r} belongs to {each.audio}, and not to "
                    f"{line.audio}. Mend the id, or leave it out."
                )
            return [each]
        if line.audio:
            found = self._at_path(line.audio) or self._by_name(line.audio)
        else:  # A row with no id of its own has its path for one, and other tools take the stem.
            path = _pure(line.id or "")
            named = (*self._by_stem.get(path.name, ()), *self._by_stem.get(path.stem, ()))
            found = [
                each
                for each in named
                if each.id.endswith(each.audio.name)
                and any(_ends_with(own, path) for own in (each.audio, each.audio.with_suffix("")))
            ]
            self.num_by_name += bool(found)
        return _same_samples(found, line)

    def _candidates(self, audio: str) -> list[Path]:
        return [folder / each for folder in self._folders for each in (audio, _pure(audio))]

    def _at_path(self, audio: str) -> list[Utterance]:
        """Those in the first file that the path can mean, even if that is not in the corpus."""
        for path in self._candidates(audio):
            if (found := self._by_path.get(canonical_path(path))) or os.path.lexists(path):
                return found or []
        return []

    def _by_name(self, audio: str) -> list[Utterance]:
        """For a path that names no file here: a bare name, or a place on another machine."""
        if any(map(os.path.lexists, self._candidates(audio))):
            return []
        path, folder = _pure(audio), self._corpus_folder
        found = [
            each
            for each in self._by_stem.get(path.stem, ())
            if _ends_with(each.audio, path)
            or (
                each.audio.is_relative_to(folder)
                and _ends_with(path, each.audio.relative_to(folder))
            )
        ]
        self.num_by_name += bool(found)
        return found


def _same_samples(found: list[Utterance], line: _Line) -> list[Utterance]:
    """Of the utterances in a recording, those at the line's offset and on its channel."""
    if line.offset is not None:
        found = [each for each in found if abs((each.offset or 0) - line.offset) < _SLACK_SECONDS]
    if line.channels:
        found = [
            each
            for each in found
            if each.channel is None or tuple(map(str, as_numbers(each.channel))) == line.channels
        ]
    parts = {(canonical_path(e.audio), e.offset, e.channel, e.track) for e in found}
    if len(parts) > 1:
        ids = name_some([each.id for each in found], 3)
        raise EntryError(f'{line.name!r} could be any of {ids}. Give the "id" of one.')
    if found and found[0].offset and line.offset is None:
        raise EntryError(
            f"{line.name!r} is a whole recording, and {found[0].id} is a part of it. Transcribe "
            'that part, and give its "id" or its "offset".'
        )
    return found


def _pure(written: str) -> PurePosixPath:
    return PurePosixPath(written.replace("\\", "/"))


def _ends_with(path: Path | PurePosixPath, end: Path | PurePosixPath) -> bool:
    return path.parts[-len(end.parts) :] == end.parts
