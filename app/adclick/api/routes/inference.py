"""The Open Inference Protocol over REST, as KServe, Triton and MLServer speak it."""

from collections.abc import Awaitable, Sequence
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import orjson
from fastapi import APIRouter, HTTPException, Request, Response

from adclick.api.answers import Inference, Json
from adclick.api.bodies import check_distinct, parsed, validated
from adclick.api.errors import documented
from adclick.api.live import LiveVersion
from adclick.api.predictor import Answer, Predictor
from adclick.api.tensors import (
    Envelope,
    Input,
    content_type,
    envelope_of,
    parameters_of,
    read_tensors,
    write_tensor,
    wrong,
)
from adclick.model.arrays import Floats
from adclick.model.inputs import LARGEST_NUMBER, Feature, Numeric
from adclick.text import listed, quoted

NAME = "adclick"
INFER = f"/v2/models/{NAME}/infer"
PACKAGE_VERSION = metadata.version(NAME)
SERVER = {"name": NAME, "version": PACKAGE_VERSION, "extensions": ["binary_tensor_data"]}
SERVER_READY = {"live": True, "ready": True}
MODEL_READY = {"name": NAME, "ready": True}
_JSON_LENGTH = b"inference-header-content-length"
# The datatype of each output.
_OUTPUTS = {"probability": "FP64", "prediction": "INT64"}
_OUTPUTS_WHEN_RECORDING = _OUTPUTS | {"show": "INT64", "id": "BYTES"}
# These are MLServer's outputs for a scikit-learn model. They come only when asked for.
_SCIKIT_LEARN_OUTPUTS = ["predict", "predict_proba"]
_UNKNOWN = documented(404, in_protocol=True)
_INFERENCE: dict[str, Any] = {
    "response_model": Inference,
    "responses": {200: {"content": {"application/octet-stream": {}}}}
    | documented(400, 404, 413, 415, 503, in_protocol=True),
}

router = APIRouter(tags=["Open Inference Protocol"])


@router.get("/v2")
@router.get("/v2/", include_in_schema=False)
async def server_metadata() -> Json:
    """The server's name, version and extensions."""
    return Json(SERVER)


@router.get("/v2/health/live", name="server_live")
@router.get("/v2/health/ready")
async def server_ready() -> Json:
    """200 whenever predictions are served."""
    return Json(SERVER_READY)


@router.get("/v2/models/{model}/ready", responses=_UNKNOWN)
@router.get(
    "/v2/models/{model}/versions/{version}/ready", responses=_UNKNOWN, name="version_model_ready"
)
async def model_ready(request: Request) -> Json:
    """200 for the model `adclick`, and for a version that is current or on trial."""
    _named_version(request, request.app.predictor.versions.current)
    return Json(MODEL_READY)


@router.get("/v2/models/{model}", responses=_UNKNOWN)
@router.get(
    "/v2/models/{model}/versions/{version}", responses=_UNKNOWN, name="version_model_metadata"
)
async def model_metadata(request: Request) -> Json:
    """The versions that are served, and the tensors that go in and come out."""
    current: LiveVersion = request.app.predictor.versions.current
    _named_version(request, current)
    return Json(metadata_of(current, request.app.settings.record))


def metadata_of(current: LiveVersion, is_recording: bool) -> dict[str, Any]:
    inputs = {feature.name: datatype_of(feature) for feature in current.model.features}
    return {
        "name": NAME,
        "versions": list(_served(current)),
        "platform": NAME,
        "inputs": _tensor_metadata(inputs),
        "outputs": _tensor_metadata(offered_outputs(is_recording)),
    }


def datatype_of(feature: Feature) -> str:
    return "FP64" if feature.kind == "numeric" else "BYTES"


def offered_outputs(is_recording: bool) -> dict[str, str]:
    """Returns the datatype of each output that comes by default."""
    return _OUTPUTS_WHEN_RECORDING if is_recording else _OUTPUTS


def _tensor_metadata(datatypes: dict[str, str]) -> list[dict[str, Any]]:
    # In the protocol, a size of -1 stands for any number of rows.
    return [{"name": name, "datatype": datatypes[name], "shape": [-1]} for name in datatypes]


@router.post("/v2/models/{model}/infer", include_in_schema=False)
@router.post("/v2/models/{model}/versions/{version}/infer", name="version_infer", **_INFERENCE)
@router.post(INFER, **_INFERENCE)
async def infer(request: Request) -> Response:
    """As /predict/batch, with a tensor for each feature. Triton's binary tensors work too."""
    call = await _score(request)
    answer = await call.pending
    return inference_response(answer, call.as_binary, call.id)


class _Call(NamedTuple):
    """All that is kept of a request while its answer waits for the database."""

    pending: Awaitable[Answer]
    # For each output that is wanted: whether it goes as binary data.
    as_binary: dict[str, bool]
    # The request's own id, which the answer repeats.
    id: str | None


async def _score(request: Request) -> _Call:
    app = request.app
    body = await app.bodies.read_bytes(request, may_be_binary=True)
    json_length = _json_length(request, len(body))
    envelope = envelope_of(parsed(body[:json_length]))
    binary = memoryview(body)[json_length:]

    predictor: Predictor = app.predictor
    current = predictor.versions.current
    version = _named_version(request, current)
    as_binary = _wanted_outputs(envelope, app.settings.record)
    inputs = envelope["inputs"]
    tensors = read_tensors(inputs, binary, app.settings.max_batch_rows)
    columns = _checked_columns(inputs, tensors, current)

    request_ids: Sequence[str] = ()
    if current.request_id(columns) is not None:
        request_ids = columns.pop("request_id")
    check_distinct(request_ids, ["body", "request_id"])
    if version is None:
        # In a trial, the first row's id decides the arm of the whole batch.
        version = current.arm(request_ids[0] if request_ids else None)
    threshold = parameters_of(envelope).get("threshold")
    pending = predictor.predict_columns(version, columns, threshold, request_ids)
    return _Call(pending, as_binary, envelope.get("id"))


def inference_response(
    answer: Answer, as_binary: dict[str, bool], id_: str | None = None
) -> Response:
    """Returns a batch's answer in the protocol's form, with the outputs that `as_binary` names."""
    tensors = []
    for name, is_binary in as_binary.items():
        tensors.append(write_tensor(name, _cells(name, answer), is_binary))
    document = {"model_name": NAME, "model_version": answer["model_version"]}
    if id_ is not None:
        document["id"] = id_
    document["parameters"] = {
        "threshold": answer["threshold"],
        "out_of_range": " ".join(answer["out_of_range"]),
    }
    document["outputs"] = [tensor.description for tensor in tensors]
    if not any(as_binary.values()):
        return Json(document)

    header = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    parts = [header] + [tensor.binary for tensor in tensors]
    length = {"Inference-Header-Content-Length": str(len(header))}
    return Response(b"".join(parts), headers=length, media_type="application/octet-stream")


def _cells(output: str, answer: Answer) -> Any:
    """Returns one output's cells. Their shape is (rows,), but for scikit-learn's two."""
    match output:
        case "probability":
            return answer["probabilities"]
        case "prediction":
            return answer["predictions"]
        case "show":
            return np.asarray(answer["shows"])
        case "id":
            return [id_ or "" for id_ in answer["ids"]]
        case "predict":  # (rows, 1)
            return answer["predictions"].reshape(-1, 1)
        case "predict_proba":  # (rows, 2)
            return np.column_stack([1 - answer["probabilities"], answer["probabilities"]])


def _json_length(request: Request, body_length: int) -> int:
    """Returns how many of the body's bytes are JSON. The rest are binary tensors."""
    length = dict(request.scope["headers"]).get(_JSON_LENGTH)
    if length is None:
        return body_length
    is_number = length.isdigit() and len(length) < 20
    if not is_number or int(length) > body_length:
        raise HTTPException(400, "Inference-Header-Content-Length is no length within the body.")
    return int(length)


def _served(current: LiveVersion) -> dict[str, LiveVersion]:
    """Returns the current version, and any that is on trial, by name."""
    served = {current.model.version: current}
    if current.tried:
        served[current.tried.model.version] = current.tried
    return served


def _named_version(request: Request, current: LiveVersion) -> LiveVersion | None:
    """Returns the version that the path names, or None if it names only the model."""
    model = request.path_params.get("model", NAME)
    if model != NAME:
        raise HTTPException(404, f"There is no model {quoted(model)}. This service has {NAME}.")
    name = request.path_params.get("version")
    if name is None:
        return None
    served = _served(current)
    if name not in served:
        message = f"The version {quoted(name)} is not served: {listed(list(served))} is."
        raise HTTPException(404, message)
    return served[name]


def _wanted_outputs(envelope: Envelope, is_recording: bool) -> dict[str, bool]:
    """Returns the outputs to answer with, and for each whether it goes as binary data."""
    offered = offered_outputs(is_recording)
    all_binary = parameters_of(envelope).get("binary_data_output", False)
    wanted = envelope.get("outputs")
    if not wanted:
        return dict.fromkeys(offered, all_binary)
    known = [*offered, *_SCIKIT_LEARN_OUTPUTS]
    as_binary = {}
    for output in wanted:
        if output["name"] not in known:
            raise wrong(output, f"is no output. They are {listed(known)}")
        as_binary[output["name"]] = parameters_of(output).get("binary_data", all_binary)
    return as_binary


class _Column(NamedTuple):
    cells: Any  # an array for binary numbers, or else a list
    tensor: Input  # the one that they came in


def _checked_columns(
    inputs: list[Input], tensors: list[Any], version: LiveVersion
) -> dict[str, Any]:
    """Returns the cells by feature, with the checks of /predict/batch, and any `request_id`."""
    features = {feature.name: feature for feature in version.model.features}
    columns = _split_into_columns(inputs, tensors, features)
    _refuse_missing_features(columns, features)

    # An array within its feature's bounds needs no more checks. All else goes through the schema.
    checked = {name: column.cells for name, column in columns.items()}
    lists = {}
    for name, column in columns.items():
        feature = features.get(name)
        if isinstance(feature, Numeric):
            _check_holds_numbers(column.tensor)
            if isinstance(column.cells, np.ndarray):
                # A copy is aligned, which makes every later step several times as fast.
                numbers = column.cells.astype(float)
                if _are_in_bounds(numbers, feature):
                    checked[name] = numbers
                    continue
        lists[name] = _as_list(column)
    if lists:
        checked |= validated(version.schemas.some_columns, lists)
    return checked


def _refuse_missing_features(columns: dict[str, _Column], features: dict[str, Feature]) -> None:
    missing = [name for name in features if name not in columns]
    # Optional features may be left out, as long as some feature is there to count the rows.
    if len(missing) < len(features):
        missing = [name for name in missing if not features[name].optional]
    if missing:
        raise HTTPException(400, f"There is no input tensor for {listed(missing)}.")


def _split_into_columns(
    inputs: list[Input], tensors: list[Any], features: dict[str, Feature]
) -> dict[str, _Column]:
    """Returns the columns by name, from a tensor for each or from one matrix of them all."""
    columns: dict[str, _Column] = {}
    names = _names_in_matrix(inputs[0], features) if len(inputs) == 1 else []
    if names:
        # The matrix is flat, row by row. So a column is every k-th cell, for k columns.
        matrix = tensors[0]
        width = len(names)
        for index, name in enumerate(names):
            columns[name] = _Column(matrix[index::width], inputs[0])
        return columns

    for tensor, cells in zip(inputs, tensors, strict=True):
        name = tensor["name"]
        if name not in features and name != "request_id":
            advice = f"Send one for each of {listed(list(features))}"
            raise wrong(tensor, f"of shape {tensor['shape']} is no feature. {advice}")
        if name in columns:
            raise wrong(tensor, "is given twice")
        _check_shape(tensor, first=inputs[0])
        columns[name] = _Column(cells, tensor)
    return columns


def _names_in_matrix(tensor: Input, features: dict[str, Feature]) -> list[str]:
    """Returns the features that a lone [N, k] tensor holds: the first k, if no other is needed."""
    if len(tensor["shape"]) != 2:
        return []
    _, width = tensor["shape"]
    is_one_column = width == 1 and tensor["name"] in features
    if is_one_column or width > len(features):
        return []
    in_order = list(features.values())
    are_numbers = all(feature.kind == "numeric" for feature in in_order[:width])
    rest_is_optional = all(feature.optional for feature in in_order[width:])
    if are_numbers and rest_is_optional:
        return list(features)[:width]
    return []


def _check_shape(tensor: Input, first: Input) -> None:
    shape = tensor["shape"]
    rows = first["shape"][0]
    if shape[1:] not in ([], [1]):
        raise wrong(tensor, f"has shape {shape}, and should have [N] or [N, 1]")
    if shape[0] != rows:
        raise wrong(tensor, f"has {shape[0]} rows, but {first['name']} has {rows}")


def _check_holds_numbers(tensor: Input) -> None:
    datatype = tensor["datatype"]
    if datatype in ("BYTES", "BOOL") and content_type(tensor) != "pd_json":
        raise wrong(tensor, f"has the datatype {datatype}, but takes numbers")


def _as_list(column: _Column) -> Any:
    """Returns the cells as a list, with None for each NaN."""
    cells = column.cells
    if isinstance(cells, np.ndarray):
        cells = cells.tolist()
    may_hold_nan = column.tensor["datatype"].startswith("FP") or "data" in column.tensor
    if not may_hold_nan:
        return cells
    return [None if cell != cell else cell for cell in cells]  # Only NaN differs from itself.


def _are_in_bounds(values: Floats, feature: Numeric) -> bool:
    """Tells whether there are values, and the feature takes them all. A NaN fails."""
    if not len(values):
        return False
    # `min` and `max` would take three times as long. These two find a NaN first.
    least = values.item(values.argmin())
    most = values.item(values.argmax())
    return feature.lowest <= least and most <= LARGEST_NUMBER
