"""The app as a team that extends it meets it."""

import asyncio
import gc
import sys
import weakref

import httpx
import pytest
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel

from adclick.api.app import create_app
from adclick.api.bodies import BodyReader
from adclick.api.routes import ROUTES, predictions
from adclick.settings import Settings
from tests.support import VISITOR

pytestmark = pytest.mark.usefixtures("models")
POSTS = ["/predict", "/predict/batch", "/explain", "/rank", "/feedback", "/v2/models/adclick/infer"]
EXTENDED = """
from fastapi import Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from adclick.api.routes import ROUTES, status
from adclick.cli.main import main

@status.router.get("/caller")
async def caller(request: Request) -> StreamingResponse:
    return StreamingResponse(iter(["You are ", request.client.host]))

class Ad(BaseModel):
    bid: float

@status.router.post("/bid")
async def bid(ad: Ad) -> float:
    return ad.bid

ROUTES += status.router.routes[-2:]
main()
"""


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


def turn_away():
    raise HTTPException(418)


def statuses_of_posts(app, prefix=""):
    return {ask(app, "POST", prefix + path, json=VISITOR).status_code for path in POSTS}


def add_to_the_routes_folder(monkeypatch, router):
    monkeypatch.setattr("adclick.api.app.ROUTES", [*router.routes, *ROUTES])


def test_a_dependency_of_the_app_guards_every_post_and_can_be_overridden():
    app = create_app(Settings(), dependencies=[Depends(turn_away)])
    unguarded = create_app(Settings())
    assert statuses_of_posts(app) == {418}
    app.dependency_overrides[turn_away] = lambda: None
    for path in POSTS:
        answers = [ask(one, "POST", path, json=VISITOR).json() for one in (app, unguarded)]
        assert answers[0] == answers[1]


def test_a_dependency_given_to_include_router_guards_every_post():
    app = create_app(Settings())
    app.include_router(
        create_app(Settings()).router, prefix="/members", dependencies=[Depends(turn_away)]
    )
    assert statuses_of_posts(app, "/members") == {418}


def test_a_dependency_of_one_post_guards_it_and_can_be_overridden(monkeypatch):
    router = APIRouter()
    router.post("/predict", dependencies=[Depends(turn_away)])(predictions.predict)
    add_to_the_routes_folder(monkeypatch, router)
    app = create_app(Settings())
    assert ask(app, "POST", "/predict", json=VISITOR).status_code == 418
    app.dependency_overrides[turn_away] = lambda: None
    assert ask(app, "POST", "/predict", json=VISITOR).status_code == 200


def test_a_dependency_may_read_the_body_first():
    async def check_signature(request: Request):
        assert b"salary" in await request.body()

    app = create_app(Settings(), dependencies=[Depends(check_signature)])
    assert ask(app, "POST", "/predict", json=VISITOR).status_code == 200


def test_a_post_may_take_a_pydantic_body_or_return_a_dict(monkeypatch):
    class Ad(BaseModel):
        bid: float

    router = APIRouter()

    @router.post("/double")
    async def double(ad: Ad):
        return {"bid": 2 * ad.bid}

    @router.post("/method")
    async def method(request: Request):
        return {"method": request.method}

    add_to_the_routes_folder(monkeypatch, router)
    app = create_app(Settings())
    assert ask(app, "POST", "/double", json={"bid": 2}).json() == {"bid": 4}
    assert ask(app, "POST", "/double", json={}).json()["detail"][0]["msg"] == "bid is required."
    assert ask(app, "POST", "/method").json() == {"method": "POST"}


def test_when_served_a_route_can_take_a_model_stream_and_know_its_caller(serve, tmp_path):
    (tmp_path / "extended.py").write_text(EXTENDED)
    server = serve(command=[sys.executable, "extended.py", "serve"])
    assert server.answer("/bid", {"bid": 2}) == 2
    assert server.get("/caller", timeout=5).text == "You are 127.0.0.1"


def test_results_need_the_key_and_recording():
    app = create_app(Settings(api_key="sesame"))
    assert ask(app, "GET", "/results").status_code == 401
    refused = ask(app, "GET", "/results", headers={"authorization": "Bearer sesame"})
    assert (refused.status_code, "--record" in refused.text) == (409, True)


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
    monkeypatch.setattr(predictions, "validated", lambda _, document: watched(document))
    monkeypatch.setattr("adclick.api.recorder.PREDICTION_WAIT", 60)
    app = create_app(Settings(record=True))  # without its lifespan, so nothing commits

    async def held_while_waiting():
        call = asyncio.create_task(client_of(app).post(path, json=body))
        await asyncio.wait_for(app.predictor.recorder._arrived.wait(), 10)
        gc.collect()
        assert not call.done()
        return [document() for document in documents]

    assert asyncio.run(held_while_waiting()) == [None, None]


def test_a_dependency_may_take_a_query_parameter_and_the_docs_page_offers_it():
    def check_token(token: str):
        assert token == "t"

    app = create_app(Settings(), dependencies=[Depends(check_token)])
    app.get("/mine", responses={404: {"model": dict}})(lambda: {})
    assert ask(app, "POST", "/predict?token=t", json=VISITOR).status_code == 200
    assert ask(app, "GET", "/metrics?token=t").status_code == 200
    assert ask(app, "POST", "/predict?token=t&threshold=0.9", json=VISITOR).status_code == 422
    paths = app.openapi()["paths"]
    assert {p["name"] for p in paths["/v2/models/{model}"]["get"]["parameters"]} == {
        "model",
        "token",
    }
    assert "example" not in paths["/mine"]["get"]["responses"]["404"]["content"]["application/json"]


def test_an_app_that_was_never_started_is_not_healthy():
    """Starlette runs no lifespan for an app that is mounted in another."""
    outer = FastAPI()
    outer.mount("/ads", create_app(Settings()))
    assert "lifespan" in ask(outer, "GET", "/ads/health").json()["problems"][0]
