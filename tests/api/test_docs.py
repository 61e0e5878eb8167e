import json
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from tests import support
from tests.support import VISITOR, Server, free_port, mixed, program

NGINX = """
daemon off; pid {folder}/nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}/body; proxy_temp_path {folder}/proxy; proxy_buffering off;
    fastcgi_temp_path {folder}/f; uwsgi_temp_path {folder}/u; scgi_temp_path {folder}/s;
    server {{ listen 127.0.0.1:{port}; location /ads/ {{ proxy_pass {upstream}/; }} }}
}}
"""
SCHEMATHESIS = """
checks.enabled = true
checks.negative_data_rejection.expected-statuses = [400, 404, 405, 409, 413, 415, 422]
[[operations]]
include-path = ["/predict/batch", "/rank"]
# JSON Schema cannot say that columns are of one length, or that each feature comes once.
checks.positive_data_acceptance.enabled = false
"""


def try_it_out(page, operation):
    block = page.locator(f"#operations-Predictions-{operation}")
    block.locator(".opblock-summary-control").click()
    block.get_by_role("button", name="Try it out").click()
    with page.expect_response(lambda response: response.request.method == "POST") as sent:
        block.get_by_role("button", name="Execute").click()
    return sent.value


@pytest.mark.parametrize("operation", ["predict", "predict_batch", "explain", "rank"])
def test_the_prefilled_example_succeeds_with_no_internet(service, page, operation):
    page.goto(service.url)
    assert page.url.endswith("/docs")
    assert try_it_out(page, operation).json()["model_version"] == "v1"


def test_docs_and_key_behind_a_proxy_that_strips_a_prefix(models, serve, stopping, page, tmp_path):
    server, port = serve("--root-path=/ads", api_key="sesame"), free_port()
    config = tmp_path / "nginx.conf"
    config.write_text(NGINX.format(folder=tmp_path, port=port, upstream=server.url))
    command = [program("nginx"), "-e", "stderr", "-c", config]
    proxy = stopping(Server(command, port, tmp_path / "nginx.log", ready="/ads/health"))
    for client, path in [
        (proxy, "/ads/predict"),
        (proxy, "/ads/ads/predict"),
        (server, "/predict"),
    ]:
        assert client.post(path, json=VISITOR).status_code == 401

    page.goto(f"{proxy.url}/ads/")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill("sesame")
    page.locator(".modal-ux button.authorize").click()
    page.locator(".modal-ux button.btn-done").click()
    response = try_it_out(page, "predict")
    assert (response.url, response.status) == (f"{proxy.url}/ads/predict", 200)


def test_a_columns_name_stays_text(cli, serve, page):
    name = "![a](/b.png) <b>bold</b>"
    cli.train(mixed().rename(columns={"Age": name}), f"--feature=age={name}")
    page.goto(f"{serve().url}/docs#/Predictions/predict")
    page.locator(".opblock-section-request-body").get_by_role("tab", name="Schema").click()
    page.locator(".opblock-section-request-body").get_by_text("Expand all").first.click()
    assert page.get_by_text(name).first.text_content().startswith("From the column")


def test_with_a_key_the_open_schema_shows_nothing_of_the_training_data(cli, models, serve):
    cli("promote", "v3")
    assert "desktop" in serve().get("/openapi.json").text
    server = serve(api_key="sesame")
    schema = server.answer("/openapi.json")
    assert [w for w in ("desktop", "phone", "Training saw") if w in json.dumps(schema)] == []
    body = schema["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    server.headers["authorization"] = "Bearer sesame"
    assert "probability" in server.answer("/predict", body["examples"]["A visitor"]["value"])


@pytest.mark.parametrize(("version", "options"), [("v1", []), ("v3", ["--record"])])
def test_the_service_keeps_to_its_schema(cli, models, serve, version, options):
    cli("promote", version)
    Path("schemathesis.toml").write_text(SCHEMATHESIS)
    printed = support.run(
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{serve(*options).url}/openapi.json", "--max-examples=25"),
        *("--seed=0", "--generation-database=none", "--phases=examples,coverage,fuzzing"),
    )
    assert "Tested: 8" in printed


@pytest.mark.parametrize("key", [{}, {"api_key": "sesame"}])
def test_each_example_answer_fits_the_schema_and_is_the_real_one(cli, models, serve, key):
    cli("promote", "v3")
    server = serve(**key)
    schema = server.answer("/openapi.json")
    server.headers["authorization"] = "Bearer sesame"
    assert server.answer("/metrics")["service"]["predictions"] == 0
    assert ("GET /model" in schema["info"]["description"]) == bool(key)
    for path, operations in schema["paths"].items():
        [operation] = operations.values()
        for status, response in operation["responses"].items():
            content = response["content"]["application/json"]
            if key and status == "200" and path in ("/model", "/metrics"):
                continue
            jsonschema.validate(content["example"], {**schema, **content["schema"]})
            if not key and status == "200" and "Predictions" in operation["tags"]:
                examples = operation["requestBody"]["content"]["application/json"]["examples"]
                assert (
                    server.answer(path, next(iter(examples.values()))["value"])
                    == content["example"]
                )


def test_the_page_shows_fields_units_and_years_at_once(cli, serve, page):
    table = mixed().assign(
        Year=np.arange(600) % 4 + 2022, Stay=[f"00:{n % 60:02}:00" for n in range(600)]
    )
    cli.train(table, "--feature=Year", "--feature=Stay", "--categorical=Device")
    server = serve()
    page.goto(f"{server.url}/docs/")
    text = page.locator(".information-container table").inner_text()
    for words in ("2022 to 2025", '"Stay", in minutes', '"desktop"'):
        assert words in text
    body = server.answer("/openapi.json")["paths"]["/predict"]["post"]["requestBody"]
    example = body["content"]["application/json"]["examples"]["With a threshold of your own"][
        "value"
    ]
    assert 2022 <= example["year"] <= 2025
    assert server.answer("/predict", example)["threshold"] == 0.7


def test_a_newcomers_slips_are_named(cli, models, service, monkeypatch):
    for response, words in [
        (service.post("/predict/batch", json=[VISITOR]), "as in {"),
        (
            service.post("/predict", json={**VISITOR, "threshold": None}),
            "or left out for the default",
        ),
        (service.get("/metrics?treshold=0.9"), "treshold is not known"),
    ]:
        assert (response.status_code, words in response.text) == (422, True), response.text
    monkeypatch.setenv("ADCLICK_API_KEY", "clé")
    assert "ADCLICK_API_KEY is not valid: it must be printable ASCII" in cli.refusal("serve")
