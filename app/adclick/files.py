"""Writing files so that a reader, or a crash, never meets half of one."""

import hashlib
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from adclick.errors import AdclickError
from adclick.text import may_hold_password

# pathlib makes s3:/bucket of s3://bucket. One letter before the colon is a Windows drive.
_URL_SCHEME = re.compile(r"[A-Za-z][\w+.:-]+:")


def refuse_url(path: PurePath, role: str, otherwise: str = "") -> None:
    """Refuses an address, even a malformed one, which would pass for a path that messages show.

    `role` opens the message, as in "The output". `otherwise` ends it with another way to go on.
    """
    scheme = path.parts[0] if path.parts else ""
    if _URL_SCHEME.fullmatch(scheme):
        # The rest of a URL may hold a password.
        raise AdclickError(f"{role} is a URL ({scheme}//…). Give a local path{otherwise}.")
    if may_hold_password(_missing_part(path)):
        raise AdclickError(
            f"{role} looks like a malformed address, and is not shown since it may hold a "
            f"password. Give a local path{otherwise}."
        )


def _missing_part(path: PurePath) -> str:
    """Returns the end of a path that is not on the disk. The rest is surely no address."""
    for start in [path, *path.parents]:
        if os.path.exists(start):  # noqa: PTH110  Path.exists fails on a name that is too long.
            return str(path.relative_to(start))
    return str(path)


def no_such_file(path: PurePath) -> str:
    """Says that a file is missing, and names it unless it could be a mistyped address."""
    if re.search("[:@=]", _missing_part(path).removeprefix(path.drive)):
        return "There is no file of that name, which is not shown since it may hold a password."
    return f"There is no file {path}."


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    """Flushes a file or a folder to the disk."""
    is_folder = path.is_dir()
    try:
        # Windows flushes only what is open for writing, and opens no folder.
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    except PermissionError:
        if is_folder:
            return
        raise
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # There, fsync stops at the drive's cache.
            import fcntl

            with suppress(OSError):  # Not every file system can do more.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def put_in_place(draft: Path, path: Path) -> None:
    """Flushes and renames a file or folder, retrying: Windows refuses while either name is open."""
    sync(draft)
    for tries_left in reversed(range(50)):
        try:
            draft.replace(path)
            break
        except PermissionError as error:
            if not tries_left:
                error.strerror = f"{error.strerror}. Close any program that has it open"
                raise
            time.sleep(0.02)
    sync(path.parent)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yields a draft that takes the place of `path` once the block has succeeded."""
    refuse_url(path, "The output")
    draft = path.with_name(f".adclick-{secrets.token_hex(6)}.part")
    draft.touch(mode)
    try:
        yield draft
        put_in_place(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def save_as(path: Path, name: str, content: bytes) -> Path:
    """Writes a file that the user asked for, under `name` where the path is a folder."""
    file = path / name if path.is_dir() else path
    try:
        with replacing(file) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise AdclickError(f"Cannot write {file}: {error.strerror}.") from error
    return file


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
