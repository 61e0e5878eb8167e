import json
import os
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
    access_log off; client_max_body_size 0; client_body_buffer_size 16m;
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
[[operations]]
include-path-regex = "infer$"
# Nor can it say that the tensors are the model's features.
checks.positive_data_acceptance.enabled = false
"""


def try_it_out(page, operation):
    block = page.locator(f"[id^=operations-][id$='-{operation}']")
    block.locator(".opblock-summary-control").click()
    block.get_by_role("button", name="Try it out").click()
    with page.expect_response(lambda response: response.request.method == "POST") as sent:
        block.get_by_role("button", name="Execute").click()
    return sent.value


def test_the_prefilled_examples_succeed_with_no_internet(service, page):
    page.goto(service.url)
    assert page.url.endswith("/docs")
    for operation in ("predict", "predict_batch", "explain", "rank", "infer", "version_infer"):
        assert try_it_out(page, operation).json()["model_version"] == "v1"


@pytest.fixture
def behind_nginx(stopping, tmp_path):
    def start(server):
        port, config = free_port(), tmp_path / "nginx.conf"
        config.write_text(NGINX.format(folder=tmp_path, port=port, upstream=server.url))
        command = [program("nginx"), "-e", "stderr", "-c", config]
        return stopping(Server(command, port, tmp_path / "nginx.log", ready="/ads/health"))

    return start


def test_an_early_refusal_of_a_large_body_gets_through_nginx(service, behind_nginx):
    proxy = behind_nginx(service)
    for size, kind, status in [(9_000_000, "application/json", 413), (4_000_000, "text/csv", 415)]:
        request = {"content": bytes(size), "headers": {"content-type": kind}}
        assert {proxy.post("/ads/predict", **request).status_code for _ in range(20)} == {status}


def test_docs_and_key_behind_a_proxy_that_strips_a_prefix(models, serve, behind_nginx, page):
    server = serve("--root-path=/ads", api_key="sesame")
    proxy = behind_nginx(server)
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


def test_with_a_key_the_open_schema_shows_nothing_of_the_training_data(
    cli, models, serve, mixed_service
):
    cli("promote", "v3")
    assert "desktop" in mixed_service.get("/openapi.json").text
    server = serve(api_key="sesame")
    schema = server.answer("/openapi.json")
    assert [w for w in ("desktop", "phone", "values lay within") if w in json.dumps(schema)] == []
    body = schema["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]
    server.headers["authorization"] = "Bearer sesame"
    assert "probability" in server.answer("/predict", body["examples"]["A visitor"]["value"])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "options"), [("v1", []), ("v3", ["--record"])])
def test_the_service_keeps_to_its_schema(cli, models, serve, version, options):
    cli("promote", version)
    Path("schemathesis.toml").write_text(SCHEMATHESIS)
    printed = support.run(
        Path(sys.executable).with_name("schemathesis"),
        *("run", f"{serve(*options).url}/openapi.json", "--max-examples=25"),
        *("--seed=0", "--generation-database=none", "--phases=examples,coverage,fuzzing"),
    )
    assert "Tested: 18" in printed


GENERATED_CLIENT = """
import json, sys
from generated import Client
from generated.api.open_inference_protocol import infer
from generated.models import Envelope

url, body = sys.argv[1], Envelope.from_dict(json.loads(sys.argv[2]))
print(json.dumps(infer.sync(client=Client(url), body=body).to_dict()))
"""


@pytest.mark.slow
def test_a_client_generates_without_a_warning_and_can_infer(mixed_service):
    name = "ADCLICK_TEST_CLIENTS_PYTHON"
    python = Path(os.environ.get(name) or support.unavailable(name))
    # The generator warns unless it finds its own ruff.
    environment = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    support.run(
        *(python, "-m", "openapi_python_client", "generate", "--fail-on-warning", "--meta=none"),
        *(f"--url={mixed_service.url}/openapi.json", "--output-path=generated"),
        env=environment,
    )

    path = "/v2/models/adclick/infer"
    requests = {
        path: request for path, request, _ in posts_of(mixed_service.answer("/openapi.json"))
    }
    body = requests[path] | {"parameters": {"threshold": 0.7}}
    printed = support.run(python, "-c", GENERATED_CLIENT, mixed_service.url, json.dumps(body))
    assert json.loads(printed) == mixed_service.answer(path, body)


def posts_of(schema):
    """Each POST's path, first example request and example answer."""
    for path, operations in schema["paths"].items():
        if (post := operations.get("post")) and path != "/feedback":
            first, *_ = post["requestBody"]["content"]["application/json"]["examples"].values()
            answer = post["responses"]["200"]["content"]["application/json"]["example"]
            yield path.format(model="adclick", version="v3"), first["value"], answer


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"api_key": "sesame"}, {"record": True}])
def test_each_example_answer_fits_the_schema_and_is_the_real_one(cli, models, serve, settings):
    cli("promote", "v3")
    server = serve(**settings)
    schema = server.answer("/openapi.json")
    server.headers["authorization"] = "Bearer sesame"
    assert server.answer("/metrics")["service"]["predictions"] == 0
    assert ("GET /model" in schema["info"]["description"]) == ("api_key" in settings)
    assert "threshold" not in schema["info"]["description"]  # /rank takes none
    for operations in schema["paths"].values():
        [operation] = operations.values()
        for response in operation["responses"].values():
            content = response.get("content", {}).get("application/json", {})
            if "example" in content:
                jsonschema.validate(content["example"], {**schema, **content["schema"]})
    posts = list(posts_of(schema))
    assert len(posts) == 6
    for path, request, example in posts:
        answer = server.answer(path, request)
        assert answer.keys() == example.keys()
        assert len(answer.get("outputs", [])) == len(example.get("outputs", []))
        if not settings:
            assert to_nine_places(answer) == to_nine_places(example)


def to_nine_places(document):
    return json.loads(json.dumps(document), parse_float=lambda text: round(float(text), 9))


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v3"])
def test_with_a_key_no_placeholder_is_recorded_as_a_visitor(cli, models, serve, version):
    cli("promote", version)
    server = serve("--record", api_key="sesame")
    server.headers["authorization"] = "Bearer sesame"
    for path, request, _ in posts_of(server.answer("/openapi.json")):
        assert server.post(path.replace("v3", version), json=request).status_code in (400, 422)
    assert server.answer("/metrics")["live"]["predictions"] == 0


def test_pooled_values_are_not_said_to_be_unseen(mixed_service):
    schema = mixed_service.get("/openapi.json").text  # Training also saw "watch" and "fridge".
    assert ("Commonest in training" in schema, "watch" in schema) == (True, False)
    assert ("Training saw" in schema, "did not see" in schema) == (False, False)


def test_a_wide_models_table_leaves_the_calls_on_the_first_screen(cli, serve, page):
    numbers = np.random.default_rng(0).normal(size=(20, 600))
    columns = {f"x{place}": column for place, column in enumerate(numbers)}
    cli.train(mixed().assign(**columns), "--plain", *(f"--feature={name}" for name in columns))
    page.goto(f"{serve().url}/docs")
    first_call = page.locator("#operations-Predictions-predict").bounding_box()
    assert first_call["y"] + first_call["height"] < page.viewport_size["height"]
    page.get_by_text("Show the 20 fields").click()
    assert "x19" in page.locator(".information-container table").inner_text()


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


@pytest.mark.slow
def test_a_blank_versions_page_promises_no_answer_that_it_cannot_give(cli, serve):
    cli("declare", "--categorical=device", "--categorical=ad")
    server = serve()
    schema = server.answer("/openapi.json")
    assert "is blank" in schema["info"]["description"]
    for path, operations in schema["paths"].items():
        if (post := operations.get("post")) and path != "/feedback":
            first, *_ = post["requestBody"]["content"]["application/json"]["examples"].values()
            answer = server.post(path.format(model="adclick", version="v1"), json=first["value"])
            assert post["responses"].keys() & {"200", "409"} == {str(answer.status_code)}
            if answer.is_success:
                example = post["responses"]["200"]["content"]["application/json"]["example"]
                assert to_nine_places(answer.json()) == to_nine_places(example)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--record"]])
def test_each_get_has_an_example_with_the_real_keys(models, serve, options):
    server = serve(*options)
    for path, operations in server.answer("/openapi.json")["paths"].items():
        if get := operations.get("get"):
            example = get["responses"]["200"]["content"]["application/json"]["example"]
            if path == "/results" and not options:
                continue
            answer = server.answer(path.format(model="adclick", version="v1"))
            has_live_figures = path in ("/metrics", "/results")
            assert answer.keys() == example.keys() if has_live_figures else answer == example
