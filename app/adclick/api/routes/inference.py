"""The Open Inference Protocol over REST, as KServe, Triton and MLServer speak it."""

import asyncio
from collections.abc import Awaitable
from typing import Any

import numpy as np
from fastapi import APIRouter, HTTPException, Request, Response

from adclick.api.answers import Json
from adclick.api.bodies import check_distinct, parsed, validated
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
from adclick.serving.live import LiveVersion
from adclick.serving.predictor import Answer, Predictor
from adclick.text import listed, quoted

NAME = "adclick"
_JSON_LENGTH = b"inference-header-content-length"
# So much of each request may be held for thousands of them at once.
_SMALL_JSON, _FEW_ROWS = 2**10, 2_000
# By output: its datatype, and its key in a batch's answer. The last two need recording.
_OUTPUTS = {
    "probability": ("FP64", "probabilities"),
    "prediction": ("INT64", "predictions"),
    "show": ("INT64", "shows"),
    "id": ("BYTES", "ids"),
}

router = APIRouter(prefix="/v2", include_in_schema=False)


@router.get("")
async def server_metadata(request: Request) -> Json:
    return Json(
        {"name": NAME, "version": request.app.version, "extensions": ["binary_tensor_data"]}
    )


@router.get("/health/live")
@router.get("/health/ready")
async def server_ready() -> Json:
    return Json({"live": True, "ready": True})


@router.get("/models/{model}/ready")
@router.get("/models/{model}/versions/{version}/ready")
async def model_ready(request: Request) -> Json:
    _named_version(request, request.app.predictor.versions.current)
    return Json({"name": NAME, "ready": True})


@router.get("/models/{model}")
@router.get("/models/{model}/versions/{version}")
async def model_metadata(request: Request) -> Json:
    current: LiveVersion = request.app.predictor.versions.current
    _named_version(request, current)
    inputs = {f.name: "FP64" if f.kind == "numeric" else "BYTES" for f in current.card.features}
    outputs = {name: _OUTPUTS[name][0] for name in _offered(request.app.predictor)}
    return Json(
        {
            "name": NAME,
            "versions": list(_served(current)),
            "platform": NAME,
            "inputs": [{"name": n, "datatype": kind, "shape": [-1]} for n, kind in inputs.items()],
            "outputs": [
                {"name": n, "datatype": kind, "shape": [-1]} for n, kind in outputs.items()
            ],
        }
    )


@router.post("/models/{model}/infer")
@router.post("/models/{model}/versions/{version}/infer")
@router.post(f"/models/{NAME}/infer")  # with no parameter, it is found in a fraction of the time
async def infer(request: Request) -> Response:
    pending, outputs, echo = await _scored(request)
    answer = await pending
    if len(answer["probabilities"]) <= _FEW_ROWS:
        await _let_others_catch_up()
    if "ids" in answer:
        answer["shows"] = np.array(answer["shows"])
        answer["ids"] = [id_ or "" for id_ in answer["ids"]]
    tensors, contents = [], []
    for name, as_binary in outputs.items():
        tensor, content = write_tensor(name, answer[_OUTPUTS[name][1]], as_binary)
        tensors.append(tensor)
        contents.append(content)
    response = Json(
        {
            "model_name": NAME,
            "model_version": answer["model_version"],
            **echo,
            "parameters": {
                "threshold": answer["threshold"],
                "out_of_range": " ".join(answer["out_of_range"]),
            },
            "outputs": tensors,
        }
    )
    if any(outputs.values()):
        json_length = b"%d" % len(response.body)
        response.body = b"".join([response.body, *contents])
        response.raw_headers = [
            (b"content-length", b"%d" % len(response.body)),
            (b"content-type", b"application/octet-stream"),
            (_JSON_LENGTH, json_length),
        ]
    return response


async def _scored(request: Request) -> tuple[Awaitable[Answer], dict[str, bool], dict[str, str]]:
    """The answer to come, whether each output is binary, and the id to echo. No input is kept."""
    app = request.app
    body = await app.bodies.read_bytes(request, may_be_binary=True)
    length = _json_length(request, len(body))
    envelope = envelope_of(parsed(body[:length]))
    predictor: Predictor = app.predictor
    current, inputs = predictor.versions.current, envelope["inputs"]
    named, outputs = _named_version(request, current), _outputs(envelope, _offered(predictor))
    if length <= _SMALL_JSON:
        await _let_others_catch_up()
    tensors = read_tensors(inputs, memoryview(body)[length:], app.settings.max_batch_rows)
    columns = _columns(inputs, tensors, current)
    ids = () if current.request_id(columns) is None else columns.pop("request_id")
    check_distinct(ids, ["body", "request_id"])
    threshold = (envelope.get("parameters") or {}).get("threshold")
    version = named or current.arm(ids[0] if ids else None)
    echo = {} if (id_ := envelope.get("id")) is None else {"id": id_}
    return predictor.predict_columns(version, columns, threshold, ids), outputs, echo


def _let_others_catch_up() -> Awaitable[None]:
    """Taken together, a step keeps its code in the processor's cache: an eighth faster."""
    return asyncio.sleep(0)


def _json_length(request: Request, body_length: int) -> int:
    length = dict(request.scope["headers"]).get(_JSON_LENGTH)
    if length is None:
        return body_length
    if not (length.isdigit() and len(length) < 20 and int(length) <= body_length):
        raise HTTPException(400, "Inference-Header-Content-Length is no length within the body.")
    return int(length)


def _served(current: LiveVersion) -> dict[str, LiveVersion]:
    return {version.card.version: version for version in (current, current.tried) if version}


def _named_version(request: Request, current: LiveVersion) -> LiveVersion | None:
    model, name = request.path_params.get("model", NAME), request.path_params.get("version")
    if model != NAME:
        raise HTTPException(404, f"There is no model {quoted(model)}. This service has {NAME}.")
    if name is None:
        return None
    if name not in (live := _served(current)):
        raise HTTPException(404, f"The version {quoted(name)} is not served: {listed([*live])} is.")
    return live[name]


def _offered(predictor: Predictor) -> list[str]:
    return list(_OUTPUTS)[: None if predictor.recorder else 2]


def _outputs(envelope: Envelope, offered: list[str]) -> dict[str, bool]:
    all_binary = (envelope.get("parameters") or {}).get("binary_data_output", False)
    outputs = {}
    for output in envelope.get("outputs") or ():
        if output["name"] not in offered:
            raise wrong(output, f"is no output. They are {listed(offered)}")
        outputs[output["name"]] = (output.get("parameters") or {}).get("binary_data", all_binary)
    return outputs or dict.fromkeys(offered, all_binary)


def _columns(inputs: list[Input], tensors: list[Any], version: LiveVersion) -> dict[str, Any]:
    """By feature, with the checks of /predict/batch; and perhaps `request_id`."""
    features = {feature.name: feature for feature in version.card.features}
    if len(inputs) == 1 and inputs[0]["shape"][1:] == [len(features)] and _all_numbers(version):
        columns = {name: tensors[0][at :: len(features)] for at, name in enumerate(features)}
        sources = dict.fromkeys(features, inputs[0])
    else:
        columns, sources = {}, {}
        for tensor, cells in zip(inputs, tensors, strict=True):
            _check_place(tensor, sources, features)
            columns[tensor["name"]], sources[tensor["name"]] = cells, tensor
    if missing := [name for name in features if name not in columns]:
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


def _all_numbers(version: LiveVersion) -> bool:
    return all(feature.kind == "numeric" for feature in version.card.features)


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
