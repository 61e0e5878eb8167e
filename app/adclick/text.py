"""Figures and users' text, as people read them."""

import re
from collections.abc import Sequence
from itertools import pairwise
from urllib.parse import parse_qsl

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
# The colon of a Windows drive follows one letter, and comes before a slash.
_LOGIN = re.compile(r"(?::[^\\/]|\w\w:/).*@", re.DOTALL)
# A second @ follows USER:PASSWORD@, and not as part of an option's value.
_AT_IN_PASSWORD = re.compile(r"://[^:/]*:[^@]*@(?:[^?]*|[^=]*)@")
_SECRET_SETTING = re.compile(
    r"(pass(word|wd)?|pwd|secret|token|(access|account|api)_?key)\s*=", re.IGNORECASE
)


def printable(text: str) -> str:
    """Escapes the characters that would steer a terminal or break an SVG."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str, length: int = 60) -> str:
    if len(text) > length:
        text = text[: length - 1] + "…"
    return printable(text)


def quoted(text: str) -> str:
    return f'"{shortened(text)}"'


def listed(texts: list[str], most: int = 30) -> str:
    """Quotes the first `most` texts, and counts the rest."""
    named = ", ".join(map(quoted, texts[:most]))
    rest = len(texts) - most
    return f"{named} and {rest:,} more" if rest > 0 else named


def unused_name(name: str, names: Sequence[str]) -> str:
    """Returns the name, or else the first of name_2, name_3 and so on that is free."""
    taken = {other.strip().casefold() for other in names}
    candidate = name
    number = 1
    while candidate.casefold() in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ranges_between(edges: Sequence[str]) -> list[str]:
    """Names the ranges into which these edges, the lowest first, cut the numbers."""
    middles = [f"over {low}, up to {high}" for low, high in pairwise(edges)]
    return [f"up to {edges[0]}", *middles, f"over {edges[-1]}"]


def figure(value: float | None, digits: int = 4) -> str:
    """Rounds to that many significant digits, but writes thousands out in full."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def exact(value: float) -> str:
    """Formats a number to 12 significant digits, with no comma in a year."""
    value = value + 0  # This turns -0.0 into 0.0.
    return f"{value:,.12g}" if abs(value) >= 10_000 else f"{value:.12g}"


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{figure(100 * share, 3)}%"


def may_hold_password(text: str) -> bool:
    """Tells whether a text has USER:PASSWORD@ or password=…, however malformed the rest is."""
    return bool(_LOGIN.search(text) or _SECRET_SETTING.search(text))


def has_stray_password(url: str) -> bool:
    """Tells whether a URL has a password, or its end, where a driver would read something else.

    The driver's messages would then show it, as the name of a host, a database or an option.
    """
    if _AT_IN_PASSWORD.search(url):
        return True
    after_scheme = url.partition("://")[2]
    without_password = re.sub(r"^([^:/]*):[^@]*@", r"\1@", after_scheme)
    place, _, query = without_password.partition("?")
    # ODBC's option holds a whole connection string, with its password.
    values = [value for key, value in parse_qsl(query) if key != "odbc_connect"]
    return any(map(may_hold_password, [place, *values]))
