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
    """Numbers as one tensor; or, where there are categories, a tensor for each feature."""
    if rows.shape == rows.select_dtypes("number").shape:
        parts = {("rows", rows.shape, "FP64"): rows.to_numpy(float).tobytes()}
    else:
        parts = dict(_binary_column(rows[name].infer_objects()) for name in rows)
    inputs = [_tensor(*key, parameters={"binary_data_size": len(parts[key])}) for key in parts]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    body = Binary(b"".join([header, *parts.values()]), headers)
    size = 8 * len(rows)  # of each of the two outputs
    return Call(
        "/v2/models/adclick/infer", body, rows, lambda raw: np.frombuffer(raw[-2 * size : -size])
    )


def _binary_column(column: pd.Series) -> tuple[tuple[Any, ...], bytes]:
    key = column.name, (len(column), 1)
    if column.dtype == "int64":
        return (*key, "INT64"), column.to_numpy().tobytes()
    texts = map(str.encode, column)
    return (*key, "BYTES"), b"".join(len(text).to_bytes(4, "little") + text for text in texts)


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
