"""What a user can mend. Messages are in the user's terms, and know neither HTTP nor terminals."""


class AdclickError(Exception):
    """A wrong option or setting, and the root of the errors below."""


class DataError(AdclickError):
    """A table cannot be read, or cannot be learned from."""


class ModelError(AdclickError):
    """A model is missing, damaged or cannot be saved."""


class DatabaseError(AdclickError):
    """The feedback database is out of reach, full or too slow."""
