"""What a user can mend. Messages are in the user's terms, and know neither HTTP nor terminals."""

import errno


class AdclickError(Exception):
    """A wrong option or setting, and the root of the errors below."""


class DataError(AdclickError):
    """A table cannot be read, or cannot be learned from."""


class ModelError(AdclickError):
    """A model is missing, damaged or cannot be saved."""


class DatabaseError(AdclickError):
    """The feedback database is out of reach, full or too slow."""


def is_shortage(error: BaseException) -> bool:
    """Whether the process ran out of something, which says nothing of the file that it read."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
