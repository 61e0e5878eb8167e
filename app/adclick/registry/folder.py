"""A model folder: numbered versions, the `current` pointer, a trial, and a history to roll back."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import Field

from adclick.errors import DamagedModelError, ModelError, command, run_command
from adclick.model.record import Record
from adclick.registry.card import Definition
from adclick.registry.store import Location, open_store
from adclick.registry.version import Version, load_version, read_card
from adclick.text import quoted

_VERSION = re.compile(r"v[1-9][0-9]*|demo")
_POINTER = "current"
_TRIAL = "trial"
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
    def __init__(self, location: Location) -> None:
        self.store = open_store(location)
        # Hold this around any change. Readers need no lock, so a read-only folder serves.
        self.locked = self.store.locked

    def versions(self) -> list[str]:
        """Returns the names of the versions, the oldest first."""
        return sorted(filter(_VERSION.fullmatch, self.store.folders()), key=_number)

    def current(self) -> str | None:
        return next(iter(self._names_in(_POINTER)), None)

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
        if namespace := self.namespace():
            return [namespace]
        cards = filter(None, map(self.readable_card, self.versions()))
        return sorted({card.feedback_key for card in cards})

    def trial(self) -> Trial | None:
        if not (words := self._names_in(_TRIAL)):
            return None
        try:
            trial = Trial.model_validate_json("".join(words))
        except ValueError:
            file = self.store.place(_TRIAL)
            raise ModelError(f"{file} is damaged. Delete it to end the trial.") from None
        return trial if trial.against == self.current() else None

    def locate(self, version: str | None = None) -> tuple[str, object]:
        """Returns the name and the stamp of a version, by default of the current one."""
        version = version or self.current()
        is_a_name = version and _VERSION.fullmatch(version)
        if version and is_a_name and (stamp := self.store.stamp(version)) is not None:
            # While a folder is copied, its identity may arrive after its versions.
            return version, (stamp, self.namespace())
        if not (versions := self.versions()):
            raise ModelError(
                f"There is no model in {self.store.place()}. {run_command('train FILE')} to make "
                "one, `adclick declare` to start with no data, or `adclick demo` to try the "
                "service."
            )
        missing = f"There is no version {quoted(version)}" if version else "No version is current"
        raise ModelError(
            f"{missing}. The model folder holds {', '.join(versions[-20:])}; "
            f"{command('promote VERSION')} chooses the one to serve."
        )

    def load(self, version: str | None = None) -> Version:
        return load_version(self.store, self.locate(version)[0], self.namespace())

    def readable_card(self, version: str | None) -> Definition | None:
        """Returns a version's card, or None if missing or damaged. A store that is down raises."""
        if (version := version or self.current()) and _VERSION.fullmatch(version):
            with suppress(DamagedModelError):
                return read_card(self.store, version, self.namespace())
        return None

    def next_version(self) -> str:
        return f"v{max(map(_number, self._used_names()), default=0) + 1}"

    def add(self, version: str, files: Mapping[str, bytes]) -> None:
        with self.locked():
            # An older folder gets no identity, which would part it from its recorded rows.
            if not self._used_names() and not self.namespace():
                self.store.write(_IDENTITY, f"{uuid.uuid4()}\n")
            self._reserve_names(version)
            self.store.add_folder(version, files)

    def promote(self, version: str) -> None:
        self.load(version)
        with self.locked():
            self._reserve_names(version)
            current = self.current()
            if current and current != version:
                self.store.write(_HISTORY, "\n".join([*self.earlier(), current, ""]))
            self.store.delete(_TRIAL)
            self.store.write(_POINTER, f"{version}\n")

    def start_trial(self, version: str, share: float) -> Trial:
        with self.locked():
            current = self.load().model
            check_rivals(self.load(version).model, current)
            now = datetime.now(UTC)
            trial = Trial(version=version, share=share, against=current.version, since=now)
            self.store.write(_TRIAL, trial.model_dump_json() + "\n")
        return trial

    def rollback(self) -> str:
        """Makes the previous version current and returns it. During a trial, it only ends that."""
        with self.locked():
            trial = self.trial()
            self.store.delete(_TRIAL)
            if trial:
                return trial.against
            if not (earlier := self.earlier()):
                raise ModelError(
                    "No version was current before this one, or those that were are deleted. "
                    f"{command('versions')} lists them all."
                )
            version = earlier.pop()
            self.load(version)
            self._reserve_names(version)
            self.store.write(_POINTER, f"{version}\n")
            self.store.write(_HISTORY, "\n".join([*earlier, ""]))
        return version

    def _used_names(self) -> list[str]:
        records = _HIGHEST, _HISTORY, _POINTER
        return self.versions() + [name for file in records for name in self._names_in(file)]

    def _reserve_names(self, version: str) -> None:
        """Updates `highest`. It precedes a save or a switch, since a folder may lack the file."""
        highest = max([version, *self._used_names()], key=_number)
        if self._names_in(_HIGHEST) != [highest]:
            self.store.write(_HIGHEST, f"{highest}\n")

    def earlier(self) -> list[str]:
        """Returns the versions that `rollback` would go back to, the next of them last."""
        kept, current = set(self.versions()), self.current()
        names = [name for name in self._names_in(_HISTORY) if name in kept]
        # A kill between the writes of pointer and history leaves the current version on top.
        while names and names[-1] == current:
            names.pop()
        return names

    def _names_in(self, file: str) -> list[str]:
        return (self._read(file) or b"").decode(errors="replace").split()

    def _read(self, file: str) -> bytes | None:
        try:
            return self.store.read(file)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ModelError(f"Cannot read {self.store.place(file)}: {error.strerror}.") from error


def _number(version: str) -> int:
    return int(version[1:]) if version[1:].isdecimal() else 0
