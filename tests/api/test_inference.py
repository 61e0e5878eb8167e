"""The Open Inference Protocol, with its real clients and with requests made by hand."""

import json
import os
import random
import struct
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

from tests import support
from tests.support import pipeline_probabilities

INFER = "/v2/models/adclick/infer"
NUMBERS = {"time_on_site": [35.0, 20.0], "salary": [60000.0, 30000.0]}
MIXED = {"age": [61.0, None], "visits": [1.0, 2.0], "device": ["Phone", "Åland"]}


def tensor(name, data, datatype="FP64", **changes):
    return {"name": name, "shape": [len(data)], "datatype": datatype, "data": data, **changes}


def typed(content_type, name, data, datatype="BYTES"):
    return tensor(name, data, datatype, parameters={"content_type": content_type})


def binary(name, content, shape, datatype="FP64", size=None):
    parameters = {"binary_data_size": len(content) if size is None else size}
    return {"name": name, "shape": shape, "datatype": datatype, "parameters": parameters}, content


def packed(*tensors):
    header = json.dumps({"inputs": [description for description, _ in tensors]}).encode()
    body = header + b"".join(content for _, content in tensors)
    return {"content": body, "headers": {"Inference-Header-Content-Length": str(len(header))}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "columns", "options"), [("v1", NUMBERS, []), ("v3", MIXED, ["--record"])]
)
def test_triton_and_kserve_clients_work_with_their_defaults(
    cli, models, serve, version, columns, options
):
    name = "ADCLICK_TEST_CLIENTS_PYTHON"
    python = os.environ.get(name) or support.unavailable(name)
    cli("promote", version)
    server = serve(*options)
    printed = support.run(
        python, Path(__file__).with_name("clients.py"), server.url, json.dumps(columns)
    )
    batch = server.answer("/predict/batch", {"columns": columns})
    assert batch["probabilities"] == pytest.approx(
        pipeline_probabilities(models / version, columns)
    )
    for outputs in json.loads(printed):
        assert outputs["probability"] == batch["probabilities"]
        assert outputs["prediction"] == batch["predictions"]
        if options:
            assert server.answer("/feedback", {"id": outputs["id"][1], "clicked": True})["stored"]
    assert server.answer("/metrics")["service"]["predictions"] == 6


def test_every_form_of_input_gives_the_batchs_answer(service):
    expected = service.answer("/predict/batch", {"columns": NUMBERS})["probabilities"]
    rows = np.array(list(NUMBERS.values())).T
    for request in [
        {"json": {"inputs": [tensor(name, cells) for name, cells in NUMBERS.items()]}},
        {
            "json": {
                "inputs": [tensor(n, cells, "INT32", shape=[2, 1]) for n, cells in NUMBERS.items()]
            }
        },
        {"json": {"inputs": [tensor("x", rows.tolist(), shape=[2, 2])]}},
        packed(binary("x", rows.astype("<f4").tobytes(), [2, 2], "FP32")),
        packed(binary("x", rows.astype("<u2").tobytes(), [2, 2], "UINT16")),
    ]:
        for path in (INFER, "/v2/models/adclick/versions/v1/infer"):
            answer = service.post(path, **request).json()
            assert answer["outputs"][0] == tensor("probability", expected)
    asked = {
        "id": "42",
        "inputs": [tensor("x", rows.tolist(), shape=[2, 2])],
        "parameters": {"threshold": 0},
        "outputs": [{"name": "prediction"}],
    }
    answer = service.answer(INFER, asked)
    assert (answer["id"], answer["outputs"]) == ("42", [tensor("prediction", [1, 1], "INT64")])


def test_the_outputs_of_mlserver_are_scikit_learns_own(trained, service):
    pipeline, rows = joblib.load(trained / "v1/pipeline.joblib"), pd.DataFrame(NUMBERS)
    asked = {
        "inputs": [tensor(name, cells) for name, cells in NUMBERS.items()],
        "outputs": [{"name": "predict"}, {"name": "predict_proba"}],
    }
    labels, chances = service.answer(INFER, asked)["outputs"]
    assert labels == tensor("predict", pipeline.predict(rows).tolist(), "INT64", shape=[2, 1])
    assert (chances["name"], chances["shape"]) == ("predict_proba", [2, 2])
    assert chances["data"] == pytest.approx(pipeline.predict_proba(rows).ravel())
    raw = service.post(INFER, json={**asked, "parameters": {"binary_data_output": True}}).content
    assert np.frombuffer(raw[-32:]).tolist() == chances["data"]


def test_the_server_describes_itself_with_or_without_a_slash(service):
    assert service.answer("/v2/")["name"] == service.answer("/v2")["name"] == "adclick"


TIME = tensor("time_on_site", [1.0])


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ([TIME], 'no input tensor for "salary"'),
        ([TIME, TIME], "given twice"),
        ([TIME, tensor("wage", [1])], '"wage" of shape [1] is no feature'),
        ([TIME, tensor("salary", [1, 2])], '"salary" has 2 rows'),
        ([TIME, tensor("salary", [1, 2], shape=[1, 2])], "should have [N] or [N, 1]"),
        ([TIME, tensor("salary", [1], shape=[1, 1, 1])], "inputs[1].shape"),
        ([TIME, tensor("salary", ["1"], "BYTES")], "datatype BYTES, but takes numbers"),
        ([TIME, tensor("salary", [1], "FP8")], 'unknown datatype "FP8"'),
        ([TIME, tensor("salary", [-1])], "salary[0] should be greater"),
        ([TIME, typed("datetime", "salary", ["2026-10-01"])], 'content_type "datetime"'),
        ([TIME, typed("cents", "salary", [1], "FP64")], 'content_type "cents"'),
        ([TIME, typed("base64", "salary", ["MQ=="])], "datatype BYTES, but takes numbers"),
        ([TIME, typed("base64", "salary", [1], "FP64")], "not valid base64"),
        ([TIME, typed("pd_json", "salary", ['"1"'])], "salary[0] should be"),
        ([TIME, typed("pd_json", "salary", ["true"])], "salary[0] should be"),
        ([TIME, typed("pd_json", "salary", ["[" * 5000])], "not valid pd_json"),
        ([TIME, typed("pd_json", "salary", ["1,2"])], "not valid pd_json"),
        ([TIME, typed("base64", "request_id", ["a b"])], "not valid base64"),
        ([TIME, typed("base64", "request_id", ["/w=="])], "not valid base64"),
        (
            {"json": {"inputs": [TIME], "parameters": {"content_type": "base64"}}},
            "parameters.content_type",
        ),
        ([tensor("x", [1, 2], shape=[1, 2**62])], "another count of values"),
        ([tensor("x", [1, 2], shape=[2**62, 2])], "limit of 10,000 rows"),
        (
            packed(binary("x", struct.pack("<2d", 1, np.nan), [1, 2])),
            "salary[0] should be a number",
        ),
        (packed(binary("x", struct.pack("<2d", 1, np.inf), [1, 2])), "salary[0] should be"),
        (packed(binary("x", bytes(16), [1, 2], size=2**60)), "but 16 bytes follow"),
        (packed(binary("x", bytes(17), [1, 2], size=16)), "belong to no binary_data_size"),
        (packed(binary("x", b"\xff\xff\xff\xffa", [1], "BYTES")), "lengths do not fit"),
        (packed(binary("x", b"\2\0\0\0a", [1], "BYTES")), "lengths do not fit"),
        (packed(binary("x", b"\1\0\0\0ab", [1], "BYTES")), "lengths do not fit"),
        (packed(binary("x", b"\0\0\0", [1], "BYTES")), "lengths do not fit"),
        (packed(binary("x", b"\1\0\0\0a", [2], "BYTES")), "lengths do not fit"),
        (packed(binary("x", b"\1\0\0\0\xff", [1], "BYTES")), "not UTF-8"),
        ({"content": b"{}", "headers": {"Inference-Header-Content-Length": "9"}}, "no length"),
        ({"json": {"inputs": [], "outputs": [{"name": "label"}]}}, '"label" is no output'),
    ],
)
def test_what_is_wrong_is_named(service, request_, words):
    keywords = {"json": {"inputs": request_}} if isinstance(request_, list) else request_
    response = service.post(INFER, **keywords)
    assert (response.is_client_error, words in response.json()["error"]) == (True, True), (
        response.text
    )


def test_names_versions_and_the_key(models, serve):
    server = serve(api_key="sesame")
    for path in ("health/live", "health/ready", "models/adclick/ready"):
        assert server.get(f"/v2/{path}").status_code == 200
    for response in (server.get("/v2"), server.get("/v2/models/adclick"), server.post(INFER)):
        assert (response.status_code, "API key" in response.json()["error"]) == (401, True)
    server.headers["authorization"] = "Bearer sesame"
    assert server.answer("/v2/models/adclick/versions/v1")["versions"] == ["v1"]
    assert '"v2" is not served' in server.get("/v2/models/adclick/versions/v2").json()["error"]
    assert 'no model "x"' in server.post("/v2/models/x/infer", json={"inputs": []}).json()["error"]


def test_own_ids_are_recorded_once(cli, models, serve):
    server = serve("--record")
    inputs = [tensor(name, cells) for name, cells in NUMBERS.items()]
    answer = server.answer(INFER, {"inputs": [*inputs, tensor("request_id", ["a", "b"], "BYTES")]})
    assert answer["outputs"][3] == tensor("id", ["a", "b"], "BYTES")
    twice = {"inputs": [*inputs, tensor("request_id", ["a", "a"], "BYTES")]}
    assert "twice" in server.post(INFER, json=twice).json()["error"]


@pytest.mark.slow
def test_damaged_binary_requests_never_fault_the_service(mixed_service):
    server, generator, statuses = mixed_service, random.Random(0), set()
    good = packed(
        binary("age", struct.pack("<2d", 61, np.nan), [2]),
        binary("visits", bytes([1, 2]), [2, 1], "UINT8"),
        binary("device", b"\5\0\0\0phone\1\0\0\x003", [2], "BYTES"),
    )
    for _ in range(1500):
        body = bytearray(good["content"])
        digits = [at for at, byte in enumerate(body) if chr(byte).isdigit()]
        for _ in range(generator.randint(1, 3)):
            at = generator.choice([generator.choice(digits), -generator.randint(1, 32)])
            body[at] = generator.choice([*b"0189", 0, 255, generator.randrange(256)])
        cut = generator.choice([None, None, None, generator.randrange(len(body))])
        response = server.post(INFER, content=bytes(body[:cut]), headers=good["headers"])
        statuses.add(response.status_code)
        assert "error" in response.json() or None not in response.json()["outputs"][0]["data"]
    assert statuses == {200, 400}


def test_nan_in_json_is_an_empty_cell_whatever_the_datatype(trained, mixed_service):
    server = mixed_service
    inputs = [
        tensor("age", [61, np.nan], "INT64"),
        tensor("visits", MIXED["visits"]),
        tensor("device", MIXED["device"], "BYTES"),
    ]
    answer = server.post(INFER, content=json.dumps({"inputs": inputs})).json()
    expected = pipeline_probabilities(trained / "v3", MIXED)
    assert answer["outputs"][0]["data"] == pytest.approx(expected)


def test_mlservers_content_types_give_the_plain_answer(trained, mixed_service):
    server = mixed_service
    columns = {"age": [61, None, 30], "visits": [1, 2, 3], "device": ["Phone", "desktop", None]}
    expected = pipeline_probabilities(trained / "v3", columns)
    plain = {name: tensor(name, cells) for name, cells in columns.items()}
    plain["device"]["datatype"] = "BYTES"
    # The cells are as MLServer's codecs write them.
    for whole, changed in [
        ("pd", typed("pd_json", "device", ['"Phone"', '"desktop"', "null"])),
        ("pd", typed("pd_json", "age", ["61", "null", "30.0"])),
        ("pd", typed("str", "device", columns["device"])),
        (None, typed("base64", "device", ["UGhvbmU=", "ZGVza3RvcA==", None])),
        ("np", typed("np", "age", columns["age"], "FP64")),
        (None, typed(None, "device", columns["device"])),
    ]:
        inputs = list((plain | {changed["name"]: changed}).values())
        answer = server.answer(INFER, {"inputs": inputs, "parameters": {"content_type": whole}})
        assert answer["outputs"][0]["data"] == pytest.approx(expected), changed
        assert answer["parameters"]["out_of_range"] == ""
    device, content = binary("device", b"\x08\0\0\0UGhvbmU=", [1], "BYTES")
    device["parameters"]["content_type"] = "base64"
    numbers = (tensor("age", [61]), b""), (tensor("visits", [1]), b"")
    answer = server.post(INFER, **packed(*numbers, (device, content))).json()
    assert answer["outputs"][0]["data"] == pytest.approx(expected[:1])


def test_one_tensor_of_rows_still_does_after_a_feature_is_declared(cli, models, serve):
    cli("declare", "--categorical=ad", "--feature=visits")
    server, rows = serve(), {**tensor("rows", [35, 60000, 20, 30000]), "shape": [2, 2]}
    [probabilities, _] = server.answer(INFER, {"inputs": [rows]})["outputs"]
    assert probabilities["data"] == pytest.approx(pipeline_probabilities(models / "v1", NUMBERS))
    assert server.post(INFER, json={"inputs": [rows | {"shape": [4, 1]}]}).status_code == 400
