"""A model folder in S3, Google Cloud Storage or Azure, through obstore.

A bucket has no rename and no lock. So a version counts once its card is there, which is written
last, and the lock is a lease in the object `.lock`, which changes hands by conditional writes.
"""

import errno
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Final, NamedTuple

from obstore import exceptions
from obstore.store import ObjectStore, from_url

from adclick.errors import ModelError, command
from adclick.registry.card import CARD

# A free lock is an empty object, as it also is in a folder that was copied from a disk.
_LOCK = ".lock"
_FREE = b""
# This is obstore's condition for a write that succeeds only where there is no such object yet.
_IF_ABSENT: Final = "create"
# A lease that has not been renewed for so long is taken to belong to a dead process.
LEASE_SECONDS = 30
_CLIENT = {"allow_http": True, "connect_timeout": "3s", "timeout": "300s"}
_RETRIES: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=5)}
_KEYS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}
# These match what the three clouds, and the client, say for each kind of failure.
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
_REFUSED = re.compile("401 Unauthorized|403 Forbidden")
_NO_KEYS = re.compile(r"Missing \w*Key|Account must be|api/token|token request|credentials", re.I)


class _Lock(NamedTuple):
    """The lock's object, as it was when it was read."""

    # A write with this condition succeeds only if the object has not changed since.
    condition: Any
    is_free: bool


class Bucket:
    """A `Store` under a bucket's URL."""

    # Each poll takes four requests, which the cloud charges for.
    poll_seconds = 4.0

    def __init__(self, url: str) -> None:
        scheme, _, _ = url.partition("://")
        self._key_variables = _KEYS[scheme]
        # Such a URL may hold a secret, so the message does not quote it.
        if re.search("[@?#]", url):
            raise ModelError(f"Write {scheme}://BUCKET/PATH, and set {self._key_variables}.")
        self._url = url.rstrip("/")
        # The version of the lock's object, while this process holds the lease.
        self._lease: Any = None
        # A silent store is soon given up on, except during an upload, when silence is normal.
        self._objects = self._client(read_timeout="5s")
        self._uploads = self._client()

    def place(self, *names: str) -> str:
        return "/".join([self._url, *names])

    def folders(self) -> list[str]:
        with self._reaching():
            objects = self._objects.list().collect()
        folders = []
        for found in objects:
            folder, _, name = found["path"].partition("/")
            if name == CARD:
                folders.append(folder)
        return folders

    def stamp(self, folder: str) -> object:
        with suppress(FileNotFoundError), self._reaching():
            return self._objects.head(f"{folder}/{CARD}")["e_tag"]
        return None

    def read(self, name: str) -> bytes:
        with self._reaching(name):
            return bytes(self._objects.get(name).bytes())

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._lease:
            yield
            return
        self._take_lease()
        try:
            yield
        finally:
            with suppress(ModelError):  # The lease then runs out by itself.
                self._swap_lock(self._lease, _FREE)
            self._lease = None

    def write(self, name: str, text: str) -> None:
        with self._writing():
            self._objects.put(name, text.encode())

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._writing():
            self._objects.delete(name)

    def add_folder(self, folder: str, files: Mapping[str, bytes]) -> None:
        card_last = sorted(files, key=lambda name: name == CARD)
        for name in card_last:
            with self._writing():
                self._uploads.put(f"{folder}/{name}", files[name], mode=_IF_ABSENT)

    def _client(self, **timeouts: str) -> ObjectStore:
        options: Any = _CLIENT | timeouts
        with self._reaching():
            return from_url(self._url, client_options=options, retry_config=_RETRIES)

    def _take_lease(self) -> None:
        """Waits for the lock. Only this machine's clock times a lease, since clocks differ."""
        last_seen = None
        unchanged_since = time.monotonic()
        while not self._lease:
            lock = self._read_lock()
            if lock.condition != last_seen:
                last_seen = lock.condition
                unchanged_since = time.monotonic()
            has_run_out = time.monotonic() > unchanged_since + LEASE_SECONDS
            if lock.is_free or has_run_out:
                self._lease = self._swap_lock(lock.condition)
            else:
                time.sleep(0.25)
        # The lock's object is there now, so a store that lets it be created again checks nothing.
        if self._swap_lock(_IF_ABSENT, _FREE):
            self._lease = None
            raise ModelError(
                f"The store of {self._url} ignores conditional writes, so two changes at once "
                "could lose a model. Use a store, or a release of it, that supports them."
            )

    def _read_lock(self) -> _Lock:
        with suppress(FileNotFoundError), self._reaching():
            found = self._objects.get(_LOCK)
            return _Lock(_version_of(found.meta), is_free=found.bytes() == _FREE)
        return _Lock(_IF_ABSENT, is_free=True)

    def _swap_lock(self, condition: Any, content: bytes | None = None) -> Any:
        """Writes the lock by compare-and-swap, and returns its new version, or None if it lost.

        The content is by default a random token, which takes or renews the lease.
        """
        if content is None:
            content = secrets.token_hex().encode()
        lost = exceptions.AlreadyExistsError, exceptions.PreconditionError
        with self._reaching(), suppress(*lost):
            written = self._objects.put(_LOCK, content, mode=condition)
            return _version_of(written)
        return None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Renews the lease before a write, so that a process that has lost it writes nothing."""
        renewed = self._swap_lock(self._lease)
        if not renewed:
            raise ModelError(
                f"This change to {self._url} stalled for over {LEASE_SECONDS} s, and another "
                f"went ahead. See {command('versions')}, and try again."
            )
        self._lease = renewed
        with self._reaching():
            yield

    @contextmanager
    def _reaching(self, name: str = "") -> Iterator[None]:
        """Rewords the client's errors, which may quote a signature and run for pages."""
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            keys = self._key_variables
            said = str(error)
            if _NO_BUCKET.search(said):
                cause = "there is no such bucket. Create it, or check its name"
            elif isinstance(error, FileNotFoundError):
                raise FileNotFoundError(errno.ENOENT, "No such object", name) from None
            elif _REFUSED.search(said):
                cause = f"access is refused. Check {keys}, and what they may read and write"
            elif _NO_KEYS.search(said):
                cause = f"there are no keys for it. Set {keys}"
            elif "error sending request" in said:
                cause = "the store does not answer. Check its address, and the network"
            else:
                first_line, _, _ = said.partition("\n")
                cause = first_line.rstrip(".: ")
            raise ModelError(f"Cannot use {self._url}: {cause}.") from None


def _version_of(facts: Any) -> Any:
    """Returns what a conditional write must name: Google's version, or the other clouds' ETag."""
    return {key: facts[key] for key in ("e_tag", "version") if facts[key]}
