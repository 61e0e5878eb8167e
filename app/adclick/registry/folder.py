"""A model folder: numbered versions, the `current` pointer, and the way back."""

import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from adclick.errors import ModelError
from adclick.files import put_in_place, refuse_url, replace_text, sync
from adclick.registry.card import Definition
from adclick.registry.trial import Trial, check_rivals
from adclick.registry.version import Version, load_version, read_card
from adclick.text import quoted

_VERSION = re.compile(r"v[1-9][0-9]*|demo")


class ModelFolder:
    def __init__(self, path: Path) -> None:
        refuse_url(path, "The model folder")
        self.path = path
        self._pointer = path / "current"
        # The versions that were current before, the latest last.
        self._history = path / "history"
        # The highest name given so far, which outlasts its version.
        self._highest = path / "highest"
        self._trial = path / "trial"

    def versions(self) -> list[str]:
        """Oldest first."""
        names = (entry.name for entry in self.path.glob("*"))
        return sorted(filter(_VERSION.fullmatch, names), key=_number)

    def current(self) -> str | None:
        return next(iter(_names_in(self._pointer)), None)

    def trial(self) -> Trial | None:
        if not (words := _names_in(self._trial)):
            return None
        try:
            trial = Trial.model_validate_json("".join(words))
        except ValueError:
            raise ModelError(f"{self._trial} is damaged. Delete it to end the trial.") from None
        return trial if trial.against == self.current() else None

    def locate(self, version: str | None = None) -> Path:
        """The folder of a version; by default, of the current one."""
        version = version or self.current()
        if version and _VERSION.fullmatch(version) and (self.path / version).is_dir():
            return self.path / version
        if not (versions := self.versions()):
            raise ModelError(
                f"There is no model in {self.path}. Run `adclick train FILE` to make one, "
                "`adclick declare` to start with no data, or `adclick demo` to try the service."
            )
        missing = f"There is no version {quoted(version)}" if version else "No version is current"
        raise ModelError(
            f"{missing}. The model folder holds {', '.join(versions[-20:])}; "
            "`adclick promote VERSION` chooses the one to serve."
        )

    def load(self, version: str | None = None) -> Version:
        return load_version(self.locate(version))

    def readable_card(self, version: str | None) -> Definition | None:
        with suppress(ModelError):
            return read_card(self.locate(version))
        return None

    def next_version(self) -> str:
        return f"v{max(map(_number, self._used_names()), default=0) + 1}"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this around any change. Readers need no lock, so a read-only folder serves."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / ".lock", mode=0o666, is_singleton=True):
                yield
        except OSError as error:
            hint = ""
            if isinstance(error, PermissionError):
                hint = ' In a container, run as the folder\'s owner: --user "$(id -u):$(id -g)".'
            raise ModelError(
                f"Cannot write to the model folder {self.path}: {error.strerror}.{hint}"
            ) from error

    def add(self, version: str, files: Mapping[str, bytes]) -> None:
        """Saves a version, which appears whole or not at all."""
        draft = self.path / ".draft"
        with self.locked():
            shutil.rmtree(draft, ignore_errors=True)  # left by a run that was killed
            draft.mkdir()
            try:
                for name, content in files.items():
                    (draft / name).write_bytes(content)
                    sync(draft / name)
                self._reserve_names(version)
                put_in_place(draft, self.path / version)
            finally:
                shutil.rmtree(draft, ignore_errors=True)

    def promote(self, version: str) -> None:
        self.load(version)
        with self.locked():
            self._reserve_names(version)
            current = self.current()
            if current and current != version:
                replace_text(self._history, "\n".join([*self.earlier(), current, ""]))
            self._trial.unlink(missing_ok=True)
            replace_text(self._pointer, f"{version}\n")

    def start_trial(self, version: str, share: float) -> Trial:
        with self.locked():
            current = self.load().model
            check_rivals(self.load(version).model, current)
            now = datetime.now(UTC)
            trial = Trial(version=version, share=share, against=current.version, since=now)
            replace_text(self._trial, trial.model_dump_json() + "\n")
        return trial

    def rollback(self) -> str:
        """During a trial, it ends that and no more."""
        with self.locked():
            trial = self.trial()
            self._trial.unlink(missing_ok=True)
            if trial:
                return trial.against
            if not (earlier := self.earlier()):
                raise ModelError(
                    "No version was current before this one, or those that were are deleted. "
                    "`adclick versions` lists them all."
                )
            version = earlier.pop()
            self.load(version)
            self._reserve_names(version)
            replace_text(self._pointer, f"{version}\n")
            replace_text(self._history, "\n".join([*earlier, ""]))
        return version

    def _used_names(self) -> list[str]:
        records = self._highest, self._history, self._pointer
        return self.versions() + [name for path in records for name in _names_in(path)]

    def _reserve_names(self, version: str) -> None:
        """Every change does this first, since a folder may come without the `highest` file."""
        highest = max([version, *self._used_names()], key=_number)
        if _names_in(self._highest) != [highest]:
            replace_text(self._highest, f"{highest}\n")

    def earlier(self) -> list[str]:
        """The versions that `rollback` would return to, the next of them last."""
        kept, current = set(self.versions()), self.current()
        names = [name for name in _names_in(self._history) if name in kept]
        # A kill between the writes of pointer and history leaves the current version on top.
        while names and names[-1] == current:
            names.pop()
        return names


def _names_in(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").split()
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error


def _number(version: str) -> int:
    return int(version[1:]) if version[1:].isdecimal() else 0
