"""The Open Inference Protocol over REST, as KServe, Triton and MLServer speak it."""

from collections.abc import Awaitable
from importlib import metadata
from typing import Any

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
    read_tensors,
    write_tensor,
    wrong,
)
from adclick.model.arrays import Floats
from adclick.model.inputs import LARGEST_NUMBER, Feature, Numeric
from adclick.text import listed, quoted

NAME = "adclick"
INFER = f"/v2/models/{NAME}/infer"
SERVER = {"name": NAME, "version": metadata.version(NAME), "extensions": ["binary_tensor_data"]}
SERVER_READY, MODEL_READY = {"live": True, "ready": True}, {"name": NAME, "ready": True}
_JSON_LENGTH = b"inference-header-content-length"
# By output: its datatype, and its key in a batch's answer. The last two need recording.
_OUTPUTS = {
    "probability": ("FP64", "probabilities"),
    "prediction": ("INT64", "predictions"),
    "show": ("INT64", "shows"),
    "id": ("BYTES", "ids"),
}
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
    inputs = [(f.name, "FP64" if f.kind == "numeric" else "BYTES") for f in current.model.features]
    outputs = [(name, _OUTPUTS[name][0]) for name in _offered(is_recording)]
    tensors = {
        side: [{"name": name, "datatype": datatype, "shape": [-1]} for name, datatype in named]
        for side, named in {"inputs": inputs, "outputs": outputs}.items()
    }
    return {"name": NAME, "versions": list(_served(current)), "platform": NAME, **tensors}


@router.post("/v2/models/{model}/infer", include_in_schema=False)
@router.post("/v2/models/{model}/versions/{version}/infer", name="version_infer", **_INFERENCE)
@router.post(INFER, **_INFERENCE)
async def infer(request: Request) -> Response:
    """As /predict/batch, with a tensor for each feature. Triton's binary tensors work too."""
    pending, outputs, echo = await _scored(request)
    answer = await pending
    written = [write_tensor(name, _cells(name, answer), binary) for name, binary in outputs.items()]
    outside = " ".join(answer["out_of_range"])
    document = {
        "model_name": NAME,
        "model_version": answer["model_version"],
        **echo,
        "parameters": {"threshold": answer["threshold"], "out_of_range": outside},
        "outputs": [tensor for tensor, _ in written],
    }
    if not any(outputs.values()):
        return Json(document)
    header = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    body = b"".join([header, *(content for _, content in written)])
    length = {"Inference-Header-Content-Length": str(len(header))}
    return Response(body, headers=length, media_type="application/octet-stream")


def _cells(output: str, answer: Answer) -> Any:
    if output == "predict":
        return answer["predictions"].reshape(-1, 1)
    if output == "predict_proba":
        return np.column_stack([1 - answer["probabilities"], answer["probabilities"]])
    if output == "id":
        return [id_ or "" for id_ in answer["ids"]]
    return np.asarray(answer[_OUTPUTS[output][1]])


async def _scored(request: Request) -> tuple[Awaitable[Answer], dict[str, bool], dict[str, str]]:
    """Returns the answer to come, whether each output is binary, and the id to echo."""
    app = request.app
    body = await app.bodies.read_bytes(request, may_be_binary=True)
    length = _json_length(request, len(body))
    envelope = envelope_of(parsed(body[:length]))
    predictor: Predictor = app.predictor
    current, inputs = predictor.versions.current, envelope["inputs"]
    named = _named_version(request, current)
    outputs = _outputs(envelope, _offered(app.settings.record))
    tensors = read_tensors(inputs, memoryview(body)[length:], app.settings.max_batch_rows)
    columns = _columns(inputs, tensors, current)
    ids = () if current.request_id(columns) is None else columns.pop("request_id")
    check_distinct(ids, ["body", "request_id"])
    threshold = (envelope.get("parameters") or {}).get("threshold")
    version = named or current.arm(ids[0] if ids else None)
    echo = {} if (id_ := envelope.get("id")) is None else {"id": id_}
    return predictor.predict_columns(version, columns, threshold, ids), outputs, echo


def _json_length(request: Request, body_length: int) -> int:
    length = dict(request.scope["headers"]).get(_JSON_LENGTH)
    if length is None:
        return body_length
    if not (length.isdigit() and len(length) < 20 and int(length) <= body_length):
        raise HTTPException(400, "Inference-Header-Content-Length is no length within the body.")
    return int(length)


def _served(current: LiveVersion) -> dict[str, LiveVersion]:
    return {version.model.version: version for version in (current, current.tried) if version}


def _named_version(request: Request, current: LiveVersion) -> LiveVersion | None:
    model, name = request.path_params.get("model", NAME), request.path_params.get("version")
    if model != NAME:
        raise HTTPException(404, f"There is no model {quoted(model)}. This service has {NAME}.")
    if name is None:
        return None
    if name not in (live := _served(current)):
        raise HTTPException(404, f"The version {quoted(name)} is not served: {listed([*live])} is.")
    return live[name]


def _offered(is_recording: bool) -> list[str]:
    return list(_OUTPUTS)[: None if is_recording else 2]


def _outputs(envelope: Envelope, offered: list[str]) -> dict[str, bool]:
    all_binary = (envelope.get("parameters") or {}).get("binary_data_output", False)
    outputs = {}
    for output in envelope.get("outputs") or ():
        if output["name"] not in (known := offered + _SCIKIT_LEARN_OUTPUTS):
            raise wrong(output, f"is no output. They are {listed(known)}")
        outputs[output["name"]] = (output.get("parameters") or {}).get("binary_data", all_binary)
    return outputs or dict.fromkeys(offered, all_binary)


def _columns(inputs: list[Input], tensors: list[Any], version: LiveVersion) -> dict[str, Any]:
    """Returns the cells by feature, with the checks of /predict/batch, and any `request_id`."""
    features = {feature.name: feature for feature in version.model.features}
    if names := _names_in_one_tensor(inputs, features):
        columns = {name: tensors[0][at :: len(names)] for at, name in enumerate(names)}
        sources = dict.fromkeys(names, inputs[0])
    else:
        columns, sources = {}, {}
        for tensor, cells in zip(inputs, tensors, strict=True):
            _check_place(tensor, sources, features)
            columns[tensor["name"]], sources[tensor["name"]] = cells, tensor
    missing = [name for name in features if name not in columns]
    if len(missing) < len(features):
        missing = [name for name in missing if name not in version.schemas.optional]
    if missing:
        raise HTTPException(400, f"There is no input tensor for {listed(missing)}.")
    lists = {}
    for name, cells in columns.items():
        feature, datatype = features.get(name), sources[name]["datatype"]
        is_no_number = datatype in ("BYTES", "BOOL") and content_type(sources[name]) != "pd_json"
        if is_no_number and feature and feature.kind == "numeric":
            raise wrong(sources[name], f"has the datatype {datatype}, but takes numbers")
        if isinstance(cells, np.ndarray):
            # A copy is aligned, which makes every later step several times as fast.
            if isinstance(feature, Numeric) and _are_in_bounds(
                copy := cells.astype(float), feature
            ):
                columns[name] = copy
                continue
            cells = cells.tolist()
        may_hold_nan = datatype.startswith("FP") or "data" in sources[name]
        lists[name] = [None if cell != cell else cell for cell in cells] if may_hold_nan else cells
    return columns | validated(version.schemas.some_columns, lists) if lists else columns


def _names_in_one_tensor(inputs: list[Input], features: dict[str, Feature]) -> list[str]:
    """Returns the features that a lone [N, k] tensor holds: the first k, if no other is needed."""
    if len(inputs) != 1 or len(shape := inputs[0]["shape"]) != 2:
        return []
    width, in_order = shape[1], list(features.values())
    is_one_column = width == 1 and inputs[0]["name"] in features
    if is_one_column or width > len(features) or not all(f.optional for f in in_order[width:]):
        return []
    return list(features)[:width] if all(f.kind == "numeric" for f in in_order[:width]) else []


def _check_place(tensor: Input, earlier: dict[str, Input], features: dict[str, Feature]) -> None:
    first, shape = next(iter(earlier.values()), tensor), tensor["shape"]
    if tensor["name"] not in features and tensor["name"] != "request_id":
        raise wrong(
            tensor, f"of shape {shape} is no feature. Send one for each of {listed([*features])}"
        )
    if tensor["name"] in earlier:
        raise wrong(tensor, "is given twice")
    if shape[1:] not in ([], [1]):
        raise wrong(tensor, f"has shape {shape}, and should have [N] or [N, 1]")
    if shape[0] != first["shape"][0]:
        raise wrong(tensor, f"has {shape[0]} rows, but {first['name']} has {first['shape'][0]}")


def _are_in_bounds(values: Floats, number: Numeric) -> bool:
    """A NaN is found first, and fails. `min` and `max` would take three times as long."""
    if not len(values):
        return False
    least, most = values.item(values.argmin()), values.item(values.argmax())
    return number.lowest <= least and most <= LARGEST_NUMBER
