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
from functools import partial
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
# The holder renews its lease once this share of it has passed, and no sooner, since Google allows
# one write a second to an object. The rest of the lease outlasts the retries of a write.
_RENEW_AFTER = 1 / 6
_CLIENT = {"allow_http": True, "connect_timeout": "3s", "timeout": "300s"}
_QUICK_RETRIES = {"max_retries": 3, "retry_timeout": timedelta(seconds=5)}
# Each pause is long enough for Google to take another write to the same object.
_PATIENT_RETRIES = {
    "max_retries": 10,
    "retry_timeout": timedelta(seconds=15),
    "backoff": {
        "init_backoff": timedelta(seconds=1.1),
        "max_backoff": timedelta(seconds=3),
        "base": 2,
    },
}
_KEYS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
# These match what the three clouds, and the client, say for each kind of failure.
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
_EXPIRED = re.compile("ExpiredToken|TokenRefreshRequired|ExpiredAuthenticationToken")
_BAD_KEY_FILE = re.compile("Unable to (open|decode) service account file")
_EXTERNAL_ACCOUNT = "unknown variant `external_account"
_NO_EXTERNAL_TOKEN = "External GCP credential provider"
_REFUSED = re.compile("401 Unauthorized|403 Forbidden")
_NO_KEYS = re.compile(r"Missing \w*Key|Account must be|api/token|token request|credentials", re.I)
_STATUS = re.compile(r"status code: (\d{3}[\w ]*)")
_ERROR_CODE = re.compile(r"<Code>(\w+)</Code>")
_OAUTH_CODE = re.compile(r"Error code (\w+)")


class _Lock(NamedTuple):
    """The lock's object, as it was when it was read."""

    # A write with this condition succeeds only if the object has not changed since.
    condition: Any
    # This is the holder's random text, or `_FREE`.
    token: bytes


class _Lease(NamedTuple):
    """This process's hold on the lock."""

    # The lock's object has this content and version until another writer takes it.
    token: bytes
    version: Any
    # When it was taken or last renewed, by the monotonic clock.
    since: float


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
        self._lease: _Lease | None = None
        # A silent store is soon given up on, except during an upload, when silence is normal.
        self._quick = self._client(_QUICK_RETRIES, read_timeout="5s")
        self._patient = self._client(_PATIENT_RETRIES, read_timeout="5s")
        self._uploads = self._client(_PATIENT_RETRIES)

    @property
    def _objects(self) -> ObjectStore:
        """A reader hears of trouble at once, but a change that has begun waits for it to pass."""
        return self._patient if self._lease else self._quick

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
            self._check_conditions()
            yield
        finally:
            self._release_lease()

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
                path = f"{folder}/{name}"
                if not _put_if(self._uploads, path, files[name], _IF_ABSENT):
                    raise ModelError(f"{self.place(path)} is there already, with other content.")

    def _client(self, retries: Any, **timeouts: str) -> ObjectStore:
        """Returns a client. obstore finds the keys, unless they are Google's external account."""
        options: Any = _CLIENT | timeouts
        connect = partial(from_url, self._url, client_options=options, retry_config=retries)
        with self._reaching():
            try:
                return connect()
            except exceptions.GenericError as error:
                if _EXTERNAL_ACCOUNT not in str(error):
                    raise
            return connect(credential_provider=_external_account(self._url))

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
            if lock.token == _FREE or has_run_out:
                self._lease = self._claim_lock(lock.condition)
            else:
                time.sleep(0.25)

    def _check_conditions(self) -> None:
        """The lock's object is there now, so a store that lets it be created checks nothing."""
        if self._claim_lock(_IF_ABSENT):
            raise ModelError(
                f"The store of {self._url} ignores conditional writes, so two changes at once "
                "could lose a model. Use a store, or a release of it, that supports them."
            )

    def _read_lock(self) -> _Lock:
        with suppress(FileNotFoundError), self._reaching():
            found = self._objects.get(_LOCK)
            return _Lock(_version_of(found.meta), bytes(found.bytes()))
        return _Lock(_IF_ABSENT, _FREE)

    def _claim_lock(self, condition: Any) -> _Lease | None:
        """Takes or renews the lease by compare-and-swap. Returns None if another writer won."""
        since = time.monotonic()
        token = secrets.token_hex().encode()
        with self._reaching():
            version = _put_if(self._patient, _LOCK, token, condition)
        return _Lease(token, version, since) if version else None

    def _release_lease(self) -> None:
        lease = self._lease
        self._lease = None
        if lease:
            # If this fails, the lease runs out by itself.
            with suppress(ModelError, FileNotFoundError), self._reaching():
                _put_if(self._patient, _LOCK, _FREE, lease.version)

    def _confirmed_lease(self) -> _Lease | None:
        """Returns the lease, renewed if that is due, or None if another writer has taken it."""
        lease = self._lease
        if lease is None:
            return None
        if self._read_lock().token != lease.token:
            return None
        is_due = time.monotonic() > lease.since + _RENEW_AFTER * LEASE_SECONDS
        return self._claim_lock(lease.version) if is_due else lease

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Checks the lease before a write, so that a process that has lost it writes nothing."""
        lease = self._confirmed_lease()
        if not lease:
            raise ModelError(
                f"This change to {self._url} stalled for over {LEASE_SECONDS} s, and another "
                f"went ahead. See {command('versions')}, and try again."
            )
        self._lease = lease
        with self._reaching():
            yield

    @contextmanager
    def _reaching(self, name: str = "") -> Iterator[None]:
        """Rewords the client's errors, which may quote a signature and run for pages."""
        try:
            yield
        except (exceptions.BaseError, FileNotFoundError) as error:
            said = str(error)
            if isinstance(error, FileNotFoundError) and not _NO_BUCKET.search(said):
                raise FileNotFoundError(errno.ENOENT, "No such object", name) from None
            cause = _cause(said, self._key_variables)
            raise ModelError(f"Cannot use {self._url}: {cause}.") from None


def _external_account(url: str) -> Any:
    """Returns a source of tokens for Google's workload identity federation, which obstore lacks."""
    preamble = f"Cannot use {url}: Google's key file is of the type external_account"
    try:
        import google.auth
        from obstore.auth.google import GoogleCredentialProvider

        # Given the scope, `default` would also ask Google for the project, which is not needed.
        unscoped, _ = google.auth.default()
        scoped = google.auth.credentials.with_scopes_if_required(unscoped, [_GOOGLE_SCOPE])
        return GoogleCredentialProvider(scoped)
    except ImportError:
        raise ModelError(f"{preamble}, which needs: pip install google-auth requests") from None
    except Exception:  # google-auth raises errors of many kinds for a file that lacks a field.
        raise ModelError(f"{preamble}, but is incomplete. Create it again.") from None


def _cause(said: str, keys: str) -> str:
    """Returns in plain words what the client `said`. `keys` names the store's variables."""
    if _NO_BUCKET.search(said):
        return "there is no such bucket. Create it, or check its name"
    if _EXPIRED.search(said):
        return f"its temporary keys have expired. Get new ones, and set {keys} and their token"
    if _NO_EXTERNAL_TOKEN in said:
        code = _OAUTH_CODE.search(said)
        if code:
            return f"Google refuses the external account ({code[1]}). Check its token and its pool"
        return "the external account gets no token. Check its credential_source, and the network"
    if _BAD_KEY_FILE.search(said):
        return (
            "Google's key file is missing, or is not the JSON of an account. "
            f"Check the file that {keys} names"
        )
    if _REFUSED.search(said):
        return f"access is refused. Check {keys}, and what they may read and write"
    if _NO_KEYS.search(said):
        return f"there are no keys for it. Set {keys}"
    if "error sending request" in said:
        return "the store does not answer. Check its address, and the network"
    status = _STATUS.search(said)
    if status:
        code = _ERROR_CODE.search(said)
        return f"the store answers {status[1].strip()}" + (f" ({code[1]})" if code else "")
    first_line, _, _ = said.partition("\n")
    return first_line.rstrip(".: ")


def _put_if(objects: ObjectStore, name: str, content: bytes, condition: Any) -> Any:
    """Writes an object on a condition. Returns its new version, or None if another writer won.

    A store may commit a write and still answer 500. The client's retry then fails the condition
    because of that very write, so only the object's content tells who won.
    """
    with suppress(exceptions.AlreadyExistsError, exceptions.PreconditionError):
        return _version_of(objects.put(name, content, mode=condition))
    with suppress(FileNotFoundError):
        found = objects.get(name)
        version = _version_of(found.meta)
        if found.bytes() == content:
            return version
    return None


def _version_of(facts: Any) -> Any:
    """Returns what a conditional write must name: Google's version, or the other clouds' ETag."""
    return {key: facts[key] for key in ("e_tag", "version") if facts[key]}
