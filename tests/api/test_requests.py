"""What each kind of request, good or bad, is answered with."""

import gzip

import pytest

from tests.support import VISITOR

JSON = {"content-type": "application/json"}
GOOD = '{"time_on_site": 35, "salary": 60000}'


def post(service, body, path="/predict", headers=JSON):
    return service.post(path, content=body, headers=headers)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        ('{"salary": 6e4, "time_on_site": 35.0}', JSON),
        (GOOD, {"content-type": "Application/JSON; charset=utf-8"}),
        ("\ufeff" + GOOD, JSON),
        (GOOD, {**JSON, "connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"}),
    ],
)
def test_spellings_of_one_request(service, body, headers):
    assert post(service, body, headers=headers).json() == service.answer("/predict", VISITOR)


@pytest.mark.parametrize(
    "value",
    [
        "NaN",
        "Infinity",
        "1e999",
        "1e308",
        "9" * 400,
        '"NaN"',
        '"35"',
        '"abc"',
        "true",
        "null",
        "-77",
    ],
    ids=lambda value: value[:9],
)
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/predict", '{"time_on_site": 1, "salary": %s}'),
        ("/predict/batch", '{"instances": [{"time_on_site": 1, "salary": %s}]}'),
        ("/predict/batch", '{"columns": {"time_on_site": [1], "salary": [%s]}}'),
    ],
    ids=["one", "instances", "columns"],
)
def test_a_bad_value_is_named_and_not_echoed(service, path, body, value):
    response = post(service, body % value, path)
    [fault] = response.json()["detail"]
    assert (response.status_code, "salary" in fault["loc"]) == (422, True)
    assert value.strip('"') not in response.text + service.log().partition("Serving model")[2]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (
            "/predict",
            '{"time_on_site": 35, "salry": 1}',
            422,
            ["salary is required", "salry is not"],
        ),
        ("/predict", GOOD.replace("}", ', "threshold": 1.5}'), 422, ["threshold"]),
        ("/predict?threshold=0.9", GOOD, 422, ["threshold", "in the JSON body"]),
        ("/predict", f"[{GOOD}]", 422, ["/predict/batch"]),
        ("/predict", "35", 422, ["JSON object"]),
        ("/predict/batch", f"[{GOOD}]", 422, ["either instances or columns"]),
        ("/predict/batch", '{"instances": [], "columns": {}}', 422, ["not both"]),
        ("/predict/batch", '{"columns": {"time_on_site": [1], "salary": []}}', 422, ["length"]),
        ("/predict/batch", '{"instances": []}', 200, ['"probabilities":[]', '"predictions":[]']),
        ("/predict/batch", f'{{"instances": [{",".join([GOOD] * 10_001)}]}}', 413, ["10,000 rows"]),
        ("/predict", GOOD[:-1], 400, ["not valid"]),
        ("/predict", GOOD.replace('"', "'"), 400, ["not valid"]),
        ("/predict", b'{"\xff": 1}', 400, ["UTF-8"]),
        ("/predict", r'{"\ud800": 1}', 400, ["not valid"]),
        ("/predict", "[" * 100_000, 400, ["not valid"]),
        ("/predict", "", 400, ["not valid"]),
        ("/predict", " " * (4 * 2**20 + 1), 413, ["4,194,304 bytes"]),
        ("/predict", [b" " * 2**20] * 5, 413, ["4,194,304 bytes"]),
        ("/feedback", '{"id": "a", "clicked": true}', 409, ["--record"]),
        ("/elsewhere", GOOD, 404, ["detail"]),
        ("/health", GOOD, 405, ["detail"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_request(service, path, body, status, words):
    response = post(service, body, path)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json")
    assert [word for word in words if word not in response.text] == []


@pytest.mark.parametrize("headers", [{}, {"content-type": "application/x-www-form-urlencoded"}])
def test_the_content_type_is_required(service, headers):
    response = post(service, GOOD, headers=headers)
    assert response.status_code == 415
    assert "Content-Type: application/json" in response.json()["detail"]


@pytest.mark.parametrize("path", ["/predict", "/v2/models/adclick/infer"])
def test_a_compressed_body_is_refused_as_such(service, path):
    headers = {**JSON, "content-encoding": "gzip"}
    response = post(service, gzip.compress(GOOD.encode()), path, headers)
    assert (response.status_code, "uncompressed" in response.text) == (415, True)


def test_many_bad_rows_give_the_first_twenty_faults(service):
    rows = [VISITOR, {**VISITOR, "salary": "x"}] * 5000
    columns = {name: [row[name] for row in rows] for name in VISITOR}
    for body, place in [({"instances": rows}, 2), ({"columns": columns}, 3)]:
        faults = service.post("/predict/batch", json=body).json()["detail"]
        assert [fault["loc"][place] for fault in faults] == list(range(1, 40, 2))


def test_a_body_that_is_declared_too_large_is_refused_unsent(service):
    with service.raw_connection() as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\ncontent-length: 9000000\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("query", ["threshold=2", "threshold=nan", "threshold=abc", "format=xml"])
def test_a_bad_query_is_named_and_not_echoed(service, query):
    name, value = query.split("=")
    response = service.get(f"/metrics?{query}")
    assert (response.status_code, response.json()["detail"][0]["loc"]) == (422, ["query", name])
    assert value not in response.text
