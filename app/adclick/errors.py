"""Errors that a user can mend. Their messages use the user's terms, not HTTP's or a terminal's."""

import errno
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

_on_command_line = False
# In the console: the label of the control that stands for each option.
_controls: Mapping[str, str] = {}


class AdclickError(Exception):
    """A wrong option or setting, and the root of the errors below."""


class DataError(AdclickError):
    """A table cannot be read, or cannot be learned from."""


class MissingColumnError(DataError):
    """A table lacks these `columns`."""

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = columns


class ModelError(AdclickError):
    """A model is missing, damaged or cannot be saved."""


class DamagedModelError(ModelError):
    """A version's files are missing, damaged or of a newer format."""


class BlankModelError(ModelError):
    """A declared version has learned nothing that could answer this."""


class DatabaseError(AdclickError):
    """The feedback database is out of reach, full or too slow."""


def is_shortage(error: BaseException) -> bool:
    """Tells whether the process ran out of descriptors or memory, which is no fault of a file."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def option(keyword: str) -> str:
    """Returns an option as its caller spells it: skip_bad_rows, or --skip-bad-rows in a shell.

    In the console it is the label of a control.
    """
    if _controls:
        return f"“{_controls.get(keyword, keyword)}”"
    flag = "feature" if keyword == "features" else keyword.replace("_", "-")
    return f"--{flag}" if _on_command_line else keyword


def options_with(**lists: list[str]) -> str:
    """Returns options that take several values, as the caller spells them, ready to paste."""
    if _controls:
        return " and ".join(dict.fromkeys(map(option, lists)))
    if _on_command_line:
        words = [word for key in lists for value in lists[key] for word in (option(key), value)]
        return shlex.join(words)
    return ", ".join(f"{key}={values!r}" for key, values in lists.items() if values)


@contextmanager
def on_command_line() -> Iterator[None]:
    # A context variable would not do, since a file is read on another thread.
    global _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = False


@contextmanager
def with_controls(labels: Mapping[str, str]) -> Iterator[None]:
    """Makes messages within the block name each option by the label of its control."""
    global _controls
    _controls = labels
    try:
        yield
    finally:
        _controls = {}
