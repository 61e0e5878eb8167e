"""The app as a team that extends it meets it, called in this process."""

import asyncio
import gc
import weakref

import httpx
import pytest
from fastapi import Response

from adclick.api.app import create_app
from adclick.api.bodies import BodyReader
from adclick.settings import Settings
from tests.support import VISITOR

pytestmark = pytest.mark.usefixtures("models")
POSTS = ["/predict", "/predict/batch", "/explain", "/rank", "/feedback", "/v2/models/adclick/infer"]


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service")


def ask(app, method, path, **more):
    return asyncio.run(client_of(app).request(method, path, **more))


def test_added_middleware_sees_every_path():
    def members_only(inner):
        return lambda scope, *rest: (
            inner if (b"member", b"yes") in scope["headers"] else Response(status_code=418)
        )(scope, *rest)

    app = create_app(Settings())
    app.add_middleware(members_only)
    routes = [(method, route.path) for route in app.routes for method in route.methods]
    assert {path for method, path in routes if method == "POST"} > set(POSTS)
    assert {ask(app, *route, json=VISITOR).status_code for route in routes} == {418}
    assert ask(app, "POST", "/predict", json=VISITOR, headers={"member": "yes"}).status_code == 200


def test_the_router_gives_the_same_answers_as_the_direct_call(monkeypatch):
    def answers():
        app = create_app(Settings())
        return [ask(app, "POST", path, json=VISITOR).json() for path in POSTS]

    direct = answers()
    monkeypatch.setattr("adclick.api.middleware._POSTS", {})
    assert answers() == direct


def test_requests_are_counted_by_template_and_a_fault_quotes_no_value(caplog):
    app = create_app(Settings(api_key="sesame", root_path="/predict"))
    key = {"authorization": "Bearer sesame"}

    @app.get("/ads/{name}")
    async def ad(name: str):
        raise ValueError(name)

    secret = "7654" + "3210"
    assert ask(app, "GET", f"/ads/{secret}", headers=key).status_code == 500
    assert ("ValueError" in caplog.text, secret in caplog.text) == (True, False)
    for path in ("/predict/batch", "/predict/predict/batch", "/elsewhere"):
        ask(app, "POST", path)
    assert ask(app, "GET", "/metrics", headers=key).json()["service"]["requests"] == {
        "/ads/{name}": {"500": 1},
        "/predict/batch": {"401": 2},
        "other": {"401": 1},
    }


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict", VISITOR),
        ("/predict/batch", {"instances": [VISITOR]}),
        ("/feedback", {"id": "a", "clicked": True}),
    ],
)
def test_a_request_that_waits_for_its_commit_holds_no_parsed_body(monkeypatch, path, body):
    class Parsed(dict):
        pass

    documents, read = [], BodyReader.read

    def watched(document):
        documents.append(weakref.ref(copy := Parsed(document)))
        return copy

    async def read_watched(reader, request):
        return watched(await read(reader, request))

    monkeypatch.setattr(BodyReader, "read", read_watched)
    for module in ("predictions", "feedback"):
        monkeypatch.setattr(f"adclick.api.routes.{module}.validated", lambda _, d: watched(d))
    app = create_app(Settings(record=True))  # without its lifespan, so nothing commits

    async def held_while_waiting():
        call = asyncio.create_task(client_of(app).post(path, json=body))
        await asyncio.wait_for(app.predictor.recorder._arrived.wait(), 10)
        gc.collect()
        assert not call.done()
        return [document() for document in documents]

    assert asyncio.run(held_while_waiting()) == [None, None]
