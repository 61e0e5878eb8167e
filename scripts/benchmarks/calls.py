"""The requests of the serving benchmark, each with the probabilities that it must get."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Binary


@dataclass(frozen=True)
class Call:
    path: str
    body: Any
    # The rows that it scores, and how to find their probabilities in an answer.
    rows: pd.DataFrame
    read: Callable[[Any], Any] | None


def single(rows: pd.DataFrame) -> Call:
    [visitor] = rows[:1].to_dict("records")
    return Call("/predict", visitor, rows[:1], lambda answer: [answer["probability"]])


def batch(rows: pd.DataFrame, form: str = "columns") -> Call:
    body = {form: rows.to_dict("list" if form == "columns" else "records")}
    return Call("/predict/batch", body, rows, lambda answer: answer["probabilities"])


def rank(rows: pd.DataFrame, own: list[str]) -> Call:
    """The first row's visitor, with each row's `own` features as a candidate."""
    [visitor] = rows[:1].drop(columns=own).to_dict("records")
    body = {"visitor": visitor, "candidates": rows[own].to_dict("records")}
    return Call("/rank", body, rows.assign(**visitor), lambda answer: answer["probabilities"])


def binary(rows: pd.DataFrame) -> Call:
    content = rows.to_numpy(float).tobytes()
    tensor = _tensor("rows", rows.shape, "FP64", parameters={"binary_data_size": len(content)})
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    body = Binary(header + content, {"Inference-Header-Content-Length": str(len(header))})
    size = len(content)  # two outputs of eight bytes for each row
    return Call(
        "/v2/models/adclick/infer", body, rows, lambda raw: np.frombuffer(raw[-size : -size // 2])
    )


def to_mlserver(rows: pd.DataFrame, datatype: str) -> Call:
    """One array, which is its fastest form."""
    inputs = [_tensor("rows", rows.shape, datatype, data=rows.to_numpy().ravel().tolist())]
    if datatype == "BYTES":
        text = {"content_type": "str"}
        inputs = [
            _tensor(name, (len(rows), 1), datatype, data=rows[name].tolist(), parameters=text)
            for name in rows
        ]
    body = {
        "parameters": {"content_type": "pd" if datatype == "BYTES" else "np"},
        "inputs": inputs,
        "outputs": [{"name": "predict_proba"}],
    }
    path = "/v2/models/clicks/infer"
    return Call(path, body, rows, lambda answer: answer["outputs"][0]["data"][1::2])


def _tensor(name: str, shape: tuple[int, int], datatype: str, **rest: Any) -> dict[str, Any]:
    return {"name": name, "shape": shape, "datatype": datatype, **rest}
