"""The Open Inference Protocol's tensors, as JSON or in Triton's binary form, read and written."""

import base64
import io
import math
import struct
from collections.abc import Callable
from typing import Annotated, Any, NotRequired

import numpy as np
from fastapi import HTTPException
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json
from typing_extensions import TypedDict

from adclick.api.errors import too_many_rows, worded
from adclick.text import listed, quoted

_NUMBERS = {
    f"{kind}{8 * size}": np.dtype(f"<{code}{size}")
    for kind, code in (("INT", "i"), ("UINT", "u"), ("FP", "f"))
    for size in (1, 2, 4, 8)
    if (code, size) != ("f", 1)
} | {"BOOL": np.dtype(bool)}
_LENGTH = struct.Struct("<I")
_STRICT = ConfigDict(strict=True)
_Size = Annotated[int, Field(ge=0, lt=2**63)]
# MLServer names a codec in `content_type`. With these, a cell is just what it says.
_PLAIN_CONTENT = "np", "pd", "str"
# With these it must be decoded. A pandas column of text with gaps comes as pd_json.
_DECODERS: dict[str, Callable[[str], Any]] = {
    "base64": lambda text: base64.b64decode(text, validate=True).decode(),
    "pd_json": from_json,
}


@with_config(_STRICT)
class _Parameters(TypedDict, total=False):
    threshold: Annotated[float, Field(ge=0, le=1)]
    binary_data_output: bool
    binary_data: bool
    binary_data_size: _Size
    content_type: str | None


@with_config(_STRICT)
class Output(TypedDict):
    name: str
    parameters: NotRequired[_Parameters | None]


@with_config(_STRICT)
class Input(Output):
    shape: Annotated[list[_Size], Field(min_length=1, max_length=2)]
    datatype: str
    data: NotRequired[Any]


@with_config(_STRICT)
class Envelope(TypedDict):
    id: NotRequired[Annotated[str, Field(max_length=1_000)] | None]
    parameters: NotRequired[_Parameters | None]
    inputs: Annotated[list[Input], Field(max_length=6_000, fail_fast=True)]
    outputs: NotRequired[Annotated[list[Output], Field(max_length=8, fail_fast=True)] | None]


ENVELOPE = TypeAdapter(Envelope)


def envelope_of(document: Any) -> Envelope:
    try:
        envelope: Envelope = ENVELOPE.validator.validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        raise HTTPException(400, worded(fault, ["body", *fault["loc"]])["msg"]) from None
    if content_type(envelope) not in (None, *_PLAIN_CONTENT):
        raise HTTPException(
            400, f"parameters.content_type should be one of {listed([*_PLAIN_CONTENT])}."
        )
    return envelope


def content_type(part: Envelope | Input) -> str | None:
    return (part.get("parameters") or {}).get("content_type") or None


def wrong(tensor: Output, complaint: str) -> HTTPException:
    return HTTPException(400, f"The tensor {quoted(tensor['name'])} {complaint}.")


def read_tensors(inputs: list[Input], binary: memoryview, most_rows: int) -> list[Any]:
    """Returns each one's cells, row by row: an array for binary numbers, or else a list."""
    tensors, start = [], 0
    for tensor in inputs:
        if tensor["datatype"] not in _NUMBERS and tensor["datatype"] != "BYTES":
            raise wrong(tensor, f"has the unknown datatype {quoted(tensor['datatype'])}")
        if tensor["shape"][0] > most_rows:
            raise too_many_rows(most_rows)
        size = (tensor.get("parameters") or {}).get("binary_data_size")
        if size is None:
            cells = _from_json(tensor)
        elif start + size > len(binary):
            raise wrong(
                tensor, f"has binary_data_size {size}, but {len(binary) - start} bytes follow"
            )
        else:
            cells, start = _from_bytes(tensor, binary[start : start + size]), start + size
        if len(cells) != math.prod(tensor["shape"]):
            raise wrong(tensor, f"has shape {tensor['shape']}, but another count of values")
        tensors.append(_decoded(tensor, cells))
    if start < len(binary):
        raise HTTPException(400, f"{len(binary) - start} bytes belong to no binary_data_size.")
    return tensors


def write_tensor(name: str, cells: Any, as_binary: bool) -> tuple[dict[str, Any], bytes]:
    """Returns the JSON of an array of numbers or a list of text, and the bytes that follow it."""
    if isinstance(cells, list):
        datatype, shape = "BYTES", (len(cells),)
    else:
        datatype, shape = "FP64" if cells.dtype.kind == "f" else "INT64", cells.shape
        cells = cells.ravel()
    tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
    if not as_binary:
        return tensor | {"data": cells}, b""
    if datatype == "BYTES":
        content = b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, cells))
    else:
        content = cells.astype(_NUMBERS[datatype], copy=False).tobytes()
    tensor["parameters"] = {"binary_data_size": len(content)}
    return tensor, content


def _decoded(tensor: Input, cells: Any) -> Any:
    codec = content_type(tensor)
    if codec is None or codec in _PLAIN_CONTENT:
        return cells
    if codec not in _DECODERS:
        known = listed([*_PLAIN_CONTENT, *_DECODERS])
        raise wrong(tensor, f"has the content_type {quoted(codec)}. This service reads {known}")
    try:
        if tensor["datatype"] == "BYTES":
            return [None if cell is None else _DECODERS[codec](cell) for cell in cells]
    except (TypeError, ValueError):
        pass
    raise wrong(tensor, f"is not valid {codec}: that takes BYTES, which decode to UTF-8 text")


def _from_json(tensor: Input) -> list[Any]:
    if not isinstance(data := tensor.get("data"), list):
        raise wrong(tensor, "needs a list as its data, or a binary_data_size")
    if not (data and isinstance(data[0], list)):
        return data
    if any(not isinstance(row, list) or [len(row)] != tensor["shape"][1:] for row in data):
        raise wrong(tensor, f"has rows that do not fit its shape {tensor['shape']}")
    return [cell for row in data for cell in row]


def _from_bytes(tensor: Input, content: memoryview) -> Any:
    if kind := _NUMBERS.get(tensor["datatype"]):
        if len(content) % kind.itemsize:
            raise wrong(tensor, f"has a binary_data_size that is no multiple of {kind.itemsize}")
        return np.frombuffer(content, kind)
    # A length that runs past the end takes the spare byte.
    stream = io.BytesIO(b"".join([content, b"\0"]))
    read, length_in, rows = stream.read, _LENGTH.unpack, range(tensor["shape"][0])
    try:
        texts = [read(length_in(read(_LENGTH.size))[0]).decode() for _ in rows]
        if stream.tell() == len(content):
            return texts
    except UnicodeDecodeError:
        raise wrong(tensor, "holds text that is not UTF-8") from None
    except struct.error:
        pass
    raise wrong(tensor, f"has shape {tensor['shape']}, which its texts' lengths do not fit")
