"""The service's settings: each is an `ADCLICK_` variable, and most are options too."""

import ipaddress
import os
import re
import socket
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from adclick.errors import AdclickError
from adclick.files import refuse_url


class _Endpoint(NamedTuple):
    family: socket.AddressFamily
    # The socket's address, which starts with the host's IP address and the port.
    address: Any


class Settings(BaseSettings):
    """How the service runs. A field that is not given comes from its variable, as ADCLICK_PORT."""

    model_config = SettingsConfigDict(env_prefix="ADCLICK_", allow_inf_nan=False)

    models: str = "models"
    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(1, ge=1)
    root_path: str = Field("", pattern=r"^[A-Za-z0-9._~/-]*$")
    threshold: float | None = Field(None, ge=0, le=1)
    api_key: SecretStr | None = None
    access_log: bool = False
    max_body_bytes: int = Field(4 * 2**20, ge=1)
    max_batch_rows: int = Field(10_000, ge=1)
    request_timeout: float = Field(15, gt=0)
    record: bool = False
    learn: bool = True
    explore: float = Field(0.05, ge=0, le=1)
    click_window: float = Field(3600, ge=0)
    data_dir: Path = Path("adclick-data")
    database_url: SecretStr | None = None

    @field_validator("models", mode="before")
    @classmethod
    def _as_text(cls, location: object) -> object:
        """Keeps the location as text, since a Path would turn s3://bucket into s3:/bucket."""
        return str(location) if isinstance(location, Path) else location

    @field_validator("data_dir")
    @classmethod
    def _on_a_disk(cls, path: Path) -> Path:
        refuse_url(path, "ADCLICK_DATA_DIR")
        return path

    @field_validator("root_path")
    @classmethod
    def _with_one_leading_slash(cls, path: str) -> str:
        return f"/{path.strip('/')}".rstrip("/")

    @field_validator("api_key", "database_url")
    @classmethod
    def _not_blank(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is None:
            return None
        # A secret read from a file often ends in a line break.
        value = secret.get_secret_value().strip()
        if value:
            return SecretStr(value)
        raise ValueError("it is set but empty. Give it a value, or unset it")

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not re.fullmatch("[ -~]*", key.get_secret_value()):
            raise ValueError("it must be printable ASCII, since browsers can send no other")
        return key

    @cached_property
    def endpoint(self) -> _Endpoint:
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise AdclickError(f"--host {self.host} is not an address: {error}.") from error
        family, *_, address = min(found)  # IPv4 sorts first.
        return _Endpoint(family, address)

    def listen(self) -> tuple[socket.socket, str]:
        """Returns a listening socket, and the URL by which this machine reaches it."""
        family, address = self.endpoint
        try:
            listener = socket.create_server(address, family=family, backlog=2048)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise AdclickError(
                f"Cannot listen on {address[0]}, port {address[1]}: {cause}. "
                "Choose another with --port or --host."
            ) from error
        host, port, *_ = listener.getsockname()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        if ":" in host:  # A URL holds an IPv6 address in brackets.
            host = f"[{host}]"
        return listener, f"http://{host}:{port}"

    @property
    def open_to_all(self) -> bool:
        """Tells whether other machines can call the service with no key."""
        host = self.endpoint.address[0]
        return not self.api_key and not ipaddress.ip_address(host).is_loopback

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Returns the settings, in which options that were given win over the environment."""
        given = {name: value for name, value in options.items() if value is not None}
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            flag = "--" + name.replace("_", "-")
            variable = "ADCLICK_" + name.upper()
            source = flag if name in given else variable
            reason = fault["msg"].removeprefix("Value error, ")
            raise AdclickError(f"{source} is not valid: {reason}.") from None
