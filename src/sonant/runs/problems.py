"""Naming and counting every utterance that cannot be trained on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sonant.errors import CorpusError, name_some, warn
from sonant.files import read_records
from sonant.records import Utterance

_MAX_WARNINGS = 50
_TOO_SHORT = "Too short for its transcript."


class Problems:
    """Warns of each utterance once, and keeps the list for `file`, if there is one.

    Attributes:
        found: What is wrong with each.
        failed: The ids of those whose audio could not be used.
    """

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._listed = f" All are listed in {file}." if file else ""
        self.found: dict[Utterance, str] = {}
        self.failed: list[str] = []
        self._warnings: Counter[str] = Counter()

    @property
    def file(self) -> Path:
        assert self._file is not None
        return self._file

    @property
    def by_id(self) -> dict[str, str]:
        # A copy first, since the thread that loads batches may add to it.
        return {each.id: problem for each, problem in self.found.copy().items()}

    def unreadable(self, utterance: Utterance, fault: str) -> None:
        if utterance not in self.found:
            self.found[utterance] = fault
            self.failed.append(utterance.id)
            self._warn("cannot be read", f"Leaving out {utterance.id}: {fault}")

    def restore(self, utterances: Iterable[Utterance]) -> None:
        """Read back what a stopped run had found in its batches, which are not loaded again."""
        earlier = {row.get("id"): row.get("problem") for row in read_records(self.file)}
        for id in self.by_id:  # A training utterance that was left out may have a valid one's id.
            earlier.pop(id, None)
        for each in utterances if earlier else ():
            if problem := earlier.get(each.id):
                self.found[each] = problem
                if problem != _TOO_SHORT:
                    self.failed.append(each.id)

    def left_out(self, utterances: Sequence[Utterance], total: int, reason: str) -> None:
        """Note recordings that a task has no use for, if there are any."""
        self.found |= dict.fromkeys(utterances, f"{reason.capitalize()}.")
        if utterances:
            names = name_some([each.id for each in utterances], 10)
            warn(f"Leaving out {len(utterances)} of {total} recordings that are {reason}: {names}.")

    def too_long(self, utterances: Sequence[Utterance], total: int, limit: float) -> None:
        self.found |= dict.fromkeys(utterances, f"Longer than {limit:g} s.")
        if utterances:
            warn(
                f"Leaving out {len(utterances)} of {total} utterances that are longer than "
                f"{limit:g} s: {name_some([each.id for each in utterances])}. "
                "Cut them up, raise data.max_seconds if the model takes more, or check that "
                '"duration" is in seconds.'
            )

    def too_short(self, counts: Mapping[Utterance, int], total: int, num_speeds: int) -> None:
        """Note those with fewer frames than their transcript needs, at so many speeds each."""
        always = [each.id for each, count in counts.items() if count == num_speeds]
        sometimes = [each.id for each, count in counts.items() if count < num_speeds]
        if len(always) == total:
            raise CorpusError(
                f"Every utterance is too short for its transcript: {name_some(always)}. "
                "Check that the transcripts belong to the audio."
            )
        for names, when in ((always, "at every speed"), (sometimes, "at some speeds")):
            if names:
                warn(
                    f"{len(names)} of {total} utterances are too short for their transcript "
                    f"{when}, and add no gradient then: {name_some(names)}.{self._listed}"
                )
        for each, count in counts.items():
            self.found[each] = f"Too short for its transcript at {count} of {num_speeds} speeds."

    def found_too_short(self, utterance: Utterance) -> None:
        """The same, for one that is found only when a batch loads it."""
        if utterance not in self.found:
            self.found[utterance] = _TOO_SHORT
            message = f"{utterance.id} is too short for its transcript, and adds no gradient."
            self._warn("are too short", message)

    def _warn(self, kind: str, message: str) -> None:
        self._warnings[kind] += 1
        if self._warnings[kind] <= _MAX_WARNINGS:
            warn(message)
        elif self._warnings[kind] == _MAX_WARNINGS + 1:
            warn(f"More utterances {kind}.{self._listed}")
