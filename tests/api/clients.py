"""Run with a Python that has tritonclient and kserve: URL, then the columns as JSON."""

import asyncio
import json
import sys

import kserve
import numpy as np
import tritonclient.http as triton

url, columns = sys.argv[1], json.loads(sys.argv[2])
arrays = {
    name: np.array(cells, object if isinstance(cells[0], str) else float)
    for name, cells in columns.items()
}
kinds = {name: "BYTES" if array.dtype == object else "FP64" for name, array in arrays.items()}


def with_triton():
    client = triton.InferenceServerClient(url.removeprefix("http://"))
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("adclick")
    assert not client.is_model_ready("other")
    assert {
        i["name"]: i["datatype"] for i in client.get_model_metadata("adclick")["inputs"]
    } == kinds
    inputs = [triton.InferInput(name, list(a.shape), kinds[name]) for name, a in arrays.items()]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        tensor.set_data_from_numpy(array)
    result = client.infer("adclick", inputs)
    names = [output["name"] for output in result.get_response()["outputs"]]
    return {name: result.as_numpy(name).tolist() for name in names}


async def with_kserve():
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, "adclick")
    inputs = [kserve.InferInput(name, list(a.shape), kinds[name]) for name, a in arrays.items()]
    for tensor, array in zip(inputs, arrays.values(), strict=True):
        tensor.set_data_from_numpy(array)
    result = await client.infer(url, kserve.InferRequest("adclick", inputs), "adclick")
    return {output.name: output.as_numpy().tolist() for output in result.outputs}


print(json.dumps([with_triton(), asyncio.run(with_kserve())], default=bytes.decode))
