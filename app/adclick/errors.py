"""Errors that a user can mend, and the words with which a message names the remedy.

One message may reach a Python caller, a shell or the console. So it never spells an option itself,
nor a command that the console offers: it asks `option` or `command`.
"""

import errno
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager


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


class Spelling:
    """How one way into adclick names options and commands. This base class is Python's."""

    run_verb = "Run"
    switch_on_verb = "pass"

    def option(self, keyword: str) -> str:
        return keyword

    def options_with(self, lists: Mapping[str, list[str]]) -> str:
        return ", ".join(f"{keyword}={values!r}" for keyword, values in lists.items() if values)

    def feature(self, name: str, column: str) -> str:
        """Names a feature as its callers do."""
        return name

    def command(self, words: str) -> str:
        return f"`adclick {words}`"


class ShellSpelling(Spelling):
    def option(self, keyword: str) -> str:
        if keyword == "features":
            return "--feature"  # The flag is repeated, once for each feature.
        return "--" + keyword.replace("_", "-")

    def options_with(self, lists: Mapping[str, list[str]]) -> str:
        words = []
        for keyword, values in lists.items():
            for value in values:
                words += [self.option(keyword), value]
        return shlex.join(words)


# A context variable would not do, since a file is read on another thread.
_spelling = Spelling()


@contextmanager
def spelled_for(spelling: Spelling) -> Iterator[None]:
    """Makes the messages within the block name options and commands in this way."""
    global _spelling
    outer = _spelling
    _spelling = spelling
    try:
        yield
    finally:
        _spelling = outer


def option(keyword: str) -> str:
    """Names an option: skip_bad_rows, --skip-bad-rows in a shell, or a control's label."""
    return _spelling.option(keyword)


def options_with(**lists: list[str]) -> str:
    """Names options that take several values, with those values, ready to paste."""
    return _spelling.options_with(lists)


def feature_called(name: str, column: str) -> str:
    """Names a feature: time_on_site for a program, and its column in the console."""
    return _spelling.feature(name, column)


def switch_on(keyword: str) -> str:
    """Says how to set a flag: "pass --skip-bad-rows", or "tick" and its box in the console."""
    return f"{_spelling.switch_on_verb} {option(keyword)}"


def command(words: str) -> str:
    """Names a command: `adclick train FILE`, or the console's page or button for it."""
    return _spelling.command(words)


def run_command(words: str) -> str:
    """Opens a sentence that advises a command: "Run `adclick rollback`", or "Use" its button."""
    return f"{_spelling.run_verb} {command(words)}"
