"""The Open Inference Protocol's tensors, as JSON or in Triton's binary form, read and written."""

import base64
import io
import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, NotRequired

import numpy as np
from fastapi import HTTPException
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json
from typing_extensions import TypedDict

from adclick.api.errors import too_many_rows, worded
from adclick.text import listed, quoted

# The protocol's datatypes, but for BYTES, as they lie in binary data: little-endian.
_NUMBERS: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "INT8": np.dtype("<i1"),
    "INT16": np.dtype("<i2"),
    "INT32": np.dtype("<i4"),
    "INT64": np.dtype("<i8"),
    "UINT8": np.dtype("<u1"),
    "UINT16": np.dtype("<u2"),
    "UINT32": np.dtype("<u4"),
    "UINT64": np.dtype("<u8"),
    "FP16": np.dtype("<f2"),
    "FP32": np.dtype("<f4"),
    "FP64": np.dtype("<f8"),
}
# In binary data, each text follows its length in bytes.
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


# Client generators need each schema's name to be unique, and the model's card has `Parameters`.
@with_config(_STRICT)
class RequestParameters(TypedDict, total=False):
    threshold: Annotated[float, Field(ge=0, le=1)]
    binary_data_output: bool
    binary_data: bool
    binary_data_size: _Size
    content_type: str | None


@with_config(_STRICT)
class Output(TypedDict):
    name: str
    parameters: NotRequired[RequestParameters | None]


@with_config(_STRICT)
class Input(Output):
    shape: Annotated[list[_Size], Field(min_length=1, max_length=2)]
    datatype: str
    data: NotRequired[Any]


@with_config(_STRICT)
class Envelope(TypedDict):
    id: NotRequired[Annotated[str, Field(max_length=1_000)] | None]
    parameters: NotRequired[RequestParameters | None]
    inputs: Annotated[list[Input], Field(max_length=6_000, fail_fast=True)]
    outputs: NotRequired[Annotated[list[Output], Field(max_length=8, fail_fast=True)] | None]


ENVELOPE = TypeAdapter(Envelope)


class WrittenTensor(NamedTuple):
    description: dict[str, Any]  # It goes in the answer's JSON.
    binary: bytes  # It follows the JSON, and is empty where the description holds the data.


def envelope_of(document: Any) -> Envelope:
    """Returns a request's JSON, checked but for its tensors' data."""
    try:
        envelope: Envelope = ENVELOPE.validator.validate_python(document)
    except ValidationError as error:
        fault = error.errors()[0]
        detail = worded(fault, ["body", *fault["loc"]])
        raise HTTPException(400, detail["msg"]) from None
    if content_type(envelope) not in (None, *_PLAIN_CONTENT):
        raise HTTPException(
            400, f"parameters.content_type should be one of {listed([*_PLAIN_CONTENT])}."
        )
    return envelope


def parameters_of(part: Envelope | Output) -> RequestParameters:
    return part.get("parameters") or {}


def content_type(part: Envelope | Input) -> str | None:
    return parameters_of(part).get("content_type") or None


def wrong(tensor: Output, complaint: str) -> HTTPException:
    return HTTPException(400, f"The tensor {quoted(tensor['name'])} {complaint}.")


def read_tensors(inputs: list[Input], binary: memoryview, most_rows: int) -> list[Any]:
    """Returns each one's cells, row by row: an array for binary numbers, or else a list."""
    tensors = []
    unread = binary
    for tensor in inputs:
        _check_datatype(tensor)
        shape = tensor["shape"]
        if shape[0] > most_rows:
            raise too_many_rows(most_rows)

        size = parameters_of(tensor).get("binary_data_size")
        if size is None:
            cells = _from_json(tensor)
        elif size > len(unread):
            raise wrong(tensor, f"has binary_data_size {size}, but {len(unread)} bytes follow")
        else:
            cells = _from_bytes(tensor, unread[:size])
            unread = unread[size:]
        if len(cells) != math.prod(shape):
            raise wrong(tensor, f"has shape {shape}, but another count of values")
        tensors.append(_decoded(tensor, cells))
    if len(unread):
        raise HTTPException(400, f"{len(unread)} bytes belong to no binary_data_size.")
    return tensors


def _check_datatype(tensor: Input) -> None:
    datatype = tensor["datatype"]
    if datatype not in _NUMBERS and datatype != "BYTES":
        raise wrong(tensor, f"has the unknown datatype {quoted(datatype)}")


def write_tensor(name: str, cells: Any, as_binary: bool) -> WrittenTensor:
    """Writes an array of numbers, or a list of text."""
    if isinstance(cells, list):
        datatype = "BYTES"
        shape = (len(cells),)
    else:
        datatype = "FP64" if cells.dtype.kind == "f" else "INT64"
        shape = cells.shape
        cells = cells.ravel()
    description: dict[str, Any] = {"name": name, "datatype": datatype, "shape": shape}
    if not as_binary:
        description["data"] = cells
        return WrittenTensor(description, b"")

    if datatype == "BYTES":
        texts = map(str.encode, cells)
        binary = b"".join(_LENGTH.pack(len(text)) + text for text in texts)
    else:
        binary = cells.astype(_NUMBERS[datatype], copy=False).tobytes()
    description["parameters"] = {"binary_data_size": len(binary)}
    return WrittenTensor(description, binary)


def _decoded(tensor: Input, cells: Any) -> Any:
    codec = content_type(tensor)
    if codec is None or codec in _PLAIN_CONTENT:
        return cells
    if codec not in _DECODERS:
        known = listed([*_PLAIN_CONTENT, *_DECODERS])
        raise wrong(tensor, f"has the content_type {quoted(codec)}. This service reads {known}")
    decode = _DECODERS[codec]
    if tensor["datatype"] == "BYTES":
        with suppress(TypeError, ValueError):
            return [None if cell is None else decode(cell) for cell in cells]
    raise wrong(tensor, f"is not valid {codec}: that takes BYTES, which decode to UTF-8 text")


def _from_json(tensor: Input) -> list[Any]:
    """Returns the cells of `data`, which is a flat list or a list of rows."""
    data = tensor.get("data")
    if not isinstance(data, list):
        raise wrong(tensor, "needs a list as its data, or a binary_data_size")
    is_nested = data and isinstance(data[0], list)
    if not is_nested:
        return data
    row_shape = tensor["shape"][1:]
    cells = []
    for row in data:
        if not isinstance(row, list) or [len(row)] != row_shape:
            raise wrong(tensor, f"has rows that do not fit its shape {tensor['shape']}")
        cells += row
    return cells


def _from_bytes(tensor: Input, content: memoryview) -> Any:
    if tensor["datatype"] == "BYTES":
        return _texts_from_bytes(tensor, content)
    dtype = _NUMBERS[tensor["datatype"]]
    if len(content) % dtype.itemsize:
        raise wrong(tensor, f"has a binary_data_size that is no multiple of {dtype.itemsize}")
    return np.frombuffer(content, dtype)


def _texts_from_bytes(tensor: Input, content: memoryview) -> list[str]:
    # A length that runs past the end takes the spare byte, so one check after the loop finds it.
    stream = io.BytesIO(b"".join([content, b"\0"]))
    texts = []
    try:
        for _ in range(tensor["shape"][0]):
            (length,) = _LENGTH.unpack(stream.read(_LENGTH.size))
            texts.append(stream.read(length).decode())
        if stream.tell() == len(content):
            return texts
    except UnicodeDecodeError:
        raise wrong(tensor, "holds text that is not UTF-8") from None
    except struct.error:
        pass
    raise wrong(tensor, f"has shape {tensor['shape']}, which its texts' lengths do not fit")
