"""The storage of a model folder's files: on a disk, or in a bucket."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from adclick.errors import ModelError
from adclick.files import put_in_place, refuse_url, replace_text, sync

Location = str | os.PathLike[str]


class Store(Protocol):
    """A place that keeps files by their names, such as `current` or `v1/model.json`.

    A missing file raises FileNotFoundError.
    """

    # How long a service waits between two checks for a change.
    poll_seconds: float

    def place(self, *names: str) -> str:
        """Returns the path or URL of the store, or of a file in it, as the user would write it."""

    def folders(self) -> list[str]:
        """Returns the names of the folders that are completely written."""

    def stamp(self, folder: str) -> object:
        """Returns a value that changes when the folder does, or None if the folder is missing."""

    def read(self, name: str) -> bytes: ...

    def locked(self) -> AbstractContextManager[None]:
        """Keeps other writers out. The methods below need it, and it may be nested."""

    def write(self, name: str, text: str) -> None: ...

    def delete(self, name: str) -> None: ...

    def add_folder(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Saves a new folder, which appears whole or not at all."""


def open_store(location: Location) -> Store:
    """Returns the store at a path, or at a bucket's URL."""
    if isinstance(location, str) and re.match("(s3|gs|az)://", location):
        from adclick.registry.bucket import Bucket  # A disk needs no obstore.

        return Bucket(location)
    refuse_url(Path(location), "The model folder", ", or a bucket as s3://, gs:// or az://")
    return Disk(Path(location).expanduser())


class Disk:
    """A `Store` in a folder. Changes appear by a rename, and writers take turns by a file lock."""

    poll_seconds = 0.25

    def __init__(self, path: Path) -> None:
        self._given = path
        # The absolute path lets a loaded model find its files after the working folder changes.
        self._path = path.absolute()

    def place(self, *names: str) -> str:
        return str(self._given.joinpath(*names))

    def folders(self) -> list[str]:
        return [entry.name for entry in self._path.glob("*")]

    def stamp(self, folder: str) -> object:
        try:
            files = (self._path / folder).iterdir()
            return tuple(file.stat().st_ctime_ns for file in files)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:  # Loading it will name the cause.
            return ()

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            with FileLock(self._path / ".lock", mode=0o666, is_singleton=True):
                yield
        except OSError as error:
            hint = ""
            if isinstance(error, PermissionError):
                hint = ' In a container, run as the folder\'s owner: --user "$(id -u):$(id -g)".'
            raise ModelError(
                f"Cannot write to the model folder {self._given}: {error.strerror}.{hint}"
            ) from error

    def write(self, name: str, text: str) -> None:
        replace_text(self._path / name, text)

    def delete(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)

    def add_folder(self, folder: str, files: Mapping[str, bytes]) -> None:
        draft = self._path / ".draft"
        shutil.rmtree(draft, ignore_errors=True)  # A run that was killed may have left one.
        draft.mkdir()
        try:
            for name, content in files.items():
                (draft / name).write_bytes(content)
                sync(draft / name)
            put_in_place(draft, self._path / folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
