"""A model folder: numbered versions, the `current` pointer, a trial, and a history to roll back."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import Field

from adclick.errors import DamagedModelError, ModelError, command, run_command
from adclick.model.record import Record
from adclick.registry.card import Definition
from adclick.registry.store import Location, open_store
from adclick.registry.version import Version, load_version, read_card
from adclick.text import quoted

_VERSION = re.compile(r"v[1-9][0-9]*|demo")
# This file names the version that is served.
_POINTER = "current"
# This holds a `Trial` as JSON, while one runs.
_TRIAL = "trial"
# This holds an `EndedTrial` as JSON on each line, the latest last.
_ENDED_TRIALS = "ended-trials"
# This file lists the versions that were current before, the latest last.
_HISTORY = "history"
# This holds the highest name given so far, so that a deleted version's name is not used again.
_HIGHEST = "highest"
# This holds any text that no other folder has. It goes wherever the folder is copied.
_IDENTITY = "identity"


class Trial(Record):
    """A version takes a share of the traffic beside the current one."""

    version: str
    share: float = Field(gt=0, lt=1)
    # The version that was current at the start. Once another is, the trial is over.
    against: str
    since: datetime


class EndedTrial(Trial):
    until: datetime


class Located(NamedTuple):
    """A version that is in the folder."""

    version: str
    # This changes whenever the version must be loaded again.
    stamp: object


def check_rivals(tried: Definition, current: Definition) -> None:
    """Refuses a pair that cannot share a trial, whose requests are checked as for `current`."""
    if tried.version == current.version:
        raise ModelError(f"{tried.version} is the current model. A trial needs another version.")
    if tried.contract != current.contract:
        raise ModelError(
            f"{tried.version} takes other features than {current.version}, or predicts another "
            "outcome, so the two cannot share requests."
        )


class ModelFolder:
    """The versions in a folder or a bucket, and the choice of the one to serve."""

    def __init__(self, location: Location) -> None:
        self.store = open_store(location)
        # Hold this around any change. Readers need no lock, so a read-only folder serves.
        self.locked = self.store.locked

    def versions(self) -> list[str]:
        """Returns the names of the versions, the oldest first."""
        names = [name for name in self.store.folders() if _VERSION.fullmatch(name)]
        return sorted(names, key=_number)

    def current(self) -> str | None:
        names = self._words_in(_POINTER)
        return names[0] if names else None

    def namespace(self) -> str:
        """Returns the prefix that keeps this folder's recorded rows apart from other folders'.

        A folder from before release 0.4.0 has no identity, and its rows have no prefix.
        """
        content = self._read(_IDENTITY)
        if content is None:
            return ""
        if not content.strip():
            raise ModelError(
                f"{self.store.place(_IDENTITY)} is empty. Restore it from a copy of the folder, "
                "or write any new name in it to go on without the rows recorded so far."
            )
        return hashlib.sha256(content.strip()).hexdigest()[:12] + ":"

    def key_prefixes(self) -> list[str]:
        """Returns how the feedback keys of this folder's rows begin, and those of no other's."""
        namespace = self.namespace()
        if namespace:
            return [namespace]
        cards = [self.readable_card(version) for version in self.versions()]
        return sorted({card.feedback_key for card in cards if card})

    def trial(self) -> Trial | None:
        """Returns the trial that is running, if one is."""
        words = self._words_in(_TRIAL)
        if not words:
            return None
        try:
            trial = Trial.model_validate_json("".join(words))
        except ValueError:
            file = self.store.place(_TRIAL)
            raise ModelError(f"{file} is damaged. Delete it to end the trial.") from None
        return trial if trial.against == self.current() else None

    def ended_trials(self) -> list[EndedTrial]:
        """Returns the trials that are over, the latest last."""
        trials = {}
        for line in self._words_in(_ENDED_TRIALS):
            with suppress(ValueError):  # A damaged record must not stand in the way of a change.
                trial = EndedTrial.model_validate_json(line)
                trials[trial.since] = trial  # A kill while it was ended may have left it twice.
        return list(trials.values())

    def _end_trial(self) -> None:
        """Ends any trial, and notes its period, by which its rows can be found again."""
        with suppress(ModelError):  # A trial whose file is damaged leaves no record.
            trial = self.trial()
            if trial:
                ended = EndedTrial(**dict(trial), until=datetime.now(UTC))
                lines = [*self._words_in(_ENDED_TRIALS), ended.model_dump_json()]
                self._write_names(_ENDED_TRIALS, lines)
        # In a bucket, even deleting nothing would take the right to delete.
        if self._read(_TRIAL) is not None:
            self.store.delete(_TRIAL)

    def locate(self, version: str | None = None) -> Located:
        """Finds a version, by default the current one, or raises where it is missing."""
        version = version or self.current()
        if version and _VERSION.fullmatch(version):
            stamp = self.store.stamp(version)
            if stamp is not None:
                # While a folder is copied, its identity may arrive after its versions.
                return Located(version, stamp=(stamp, self.namespace()))
        raise self._missing_version_error(version)

    def _missing_version_error(self, version: str | None) -> ModelError:
        versions = self.versions()
        if not versions:
            return ModelError(
                f"There is no model in {self.store.place()}. {run_command('train FILE')} to make "
                "one, `adclick declare` to start with no data, or `adclick demo` to try the "
                "service."
            )
        missing = f"There is no version {quoted(version)}" if version else "No version is current"
        return ModelError(
            f"{missing}. The model folder holds {', '.join(versions[-20:])}; "
            f"{command('promote VERSION')} chooses the one to serve."
        )

    def load(self, version: str | None = None) -> Version:
        """Loads and checks a version, by default the current one."""
        name = self.locate(version).version
        return load_version(self.store, name, self.namespace())

    def readable_card(self, version: str | None) -> Definition | None:
        """Returns a version's card, or None if missing or damaged. A store that is down raises."""
        version = version or self.current()
        if version and _VERSION.fullmatch(version):
            with suppress(DamagedModelError):
                return read_card(self.store, version, self.namespace())
        return None

    def next_version(self) -> str:
        highest = max(map(_number, self._used_names()), default=0)
        return f"v{highest + 1}"

    def add(self, version: str, files: Mapping[str, bytes]) -> None:
        """Saves a new version, without making it current."""
        with self.locked():
            # An older folder gets no identity, which would part it from its recorded rows.
            if not self._used_names() and not self.namespace():
                self.store.write(_IDENTITY, f"{uuid.uuid4()}\n")
            self._reserve_names(version)
            self.store.add_folder(version, files)

    def promote(self, version: str) -> None:
        """Makes a version current, provided that it loads, and ends any trial."""
        self.load(version)
        with self.locked():
            self._reserve_names(version)
            current = self.current()
            if current and current != version:
                self._write_names(_HISTORY, [*self.earlier(), current])
            self._end_trial()
            self._write_names(_POINTER, [version])

    def start_trial(self, version: str, share: float) -> Trial:
        with self.locked():
            current = self.load().model
            tried = self.load(version).model
            check_rivals(tried, current)
            self._end_trial()
            now = datetime.now(UTC)
            trial = Trial(version=version, share=share, against=current.version, since=now)
            self.store.write(_TRIAL, trial.model_dump_json() + "\n")
        return trial

    def rollback(self) -> str:
        """Makes the previous version current and returns it. During a trial, it only ends that."""
        with self.locked():
            trial = self.trial()
            self._end_trial()
            if trial:
                return trial.against
            earlier = self.earlier()
            if not earlier:
                raise ModelError(
                    "No version was current before this one, or those that were are deleted. "
                    f"{command('versions')} lists them all."
                )
            version = earlier.pop()
            self.load(version)
            self._reserve_names(version)
            self._write_names(_POINTER, [version])
            self._write_names(_HISTORY, earlier)
        return version

    def _used_names(self) -> list[str]:
        """Returns every version's name that the folder has a trace of."""
        names = self.versions()
        for file in (_HIGHEST, _HISTORY, _POINTER):
            names += self._words_in(file)
        return names

    def _reserve_names(self, version: str) -> None:
        """Updates `highest`. It precedes a save or a switch, since a folder may lack the file."""
        highest = max([version, *self._used_names()], key=_number)
        if self._words_in(_HIGHEST) != [highest]:
            self._write_names(_HIGHEST, [highest])

    def earlier(self) -> list[str]:
        """Returns the versions that `rollback` would go back to, the next of them last.

        A model of generated data is no way back.
        """
        kept = set(self.versions())
        current = self.current()
        names = [name for name in self._words_in(_HISTORY) if name in kept]
        # A kill between the writes of pointer and history leaves the current version on top.
        while names and (names[-1] == current or self._is_generated(names[-1])):
            names.pop()
        return names

    def _is_generated(self, version: str) -> bool:
        card = self.readable_card(version)
        return card is not None and card.is_generated

    def _write_names(self, file: str, names: list[str]) -> None:
        lines = [f"{name}\n" for name in names]
        self.store.write(file, "".join(lines))

    def _words_in(self, file: str) -> list[str]:
        content = self._read(file) or b""
        return content.decode(errors="replace").split()

    def _read(self, file: str) -> bytes | None:
        try:
            return self.store.read(file)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ModelError(f"Cannot read {self.store.place(file)}: {error.strerror}.") from error


def _number(version: str) -> int:
    """Returns 3 for v3, and 0 for a name with no number, such as the demo's."""
    digits = version[1:]
    return int(digits) if digits.isdecimal() else 0
