"""Models in a bucket, on a real S3 server."""

import json
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qs

import httpx
import pytest

import adclick
from adclick.errors import ModelError
from adclick.registry import bucket as leasing
from adclick.registry.folder import ModelFolder
from tests.console.conftest import Console, Person
from tests.support import (
    ADCLICK,
    VISITOR,
    eventually,
    free_port,
    pipeline_probabilities,
    saved,
    visitors,
)
from tests.test_docs import follow


def upload(seaweed, url, folder):
    objects = seaweed.objects(url)
    for file in filter(Path.is_file, folder.rglob("*")):
        objects.put(file.relative_to(folder).as_posix(), file.read_bytes())
    return objects


def listed(cli):
    return {entry["version"]: entry["current"] for entry in cli.json("versions")}


def test_every_command_and_the_library_work_and_the_layout_is_a_folders(cli, bucket, seaweed):
    table = saved(visitors())
    assert f"Saved v1 in {bucket}/v1." in cli("train", table).out
    assert adclick.train(visitors(seed=1), models=bucket, no_promote=True).card.version == "v2"
    cli("promote", "v2", "--share=0.5")
    assert "is over" in cli("rollback").out
    cli("promote", "v2")
    cli("rollback")
    cli("declare", "--feature=age")
    assert listed(cli) == {"v1": False, "v2": False, "v3": True}
    assert "Click model v1" in Path(cli("report", "v1").out.strip()).read_text("utf-8")
    assert cli.json("evaluate", table)["rows"]["read"] == 400
    assert cli("predict", table).out.count("\n") == 401
    assert list(Path().iterdir()) == [Path("table.csv")]

    objects = seaweed.objects(bucket)
    for name in (found["path"] for found in objects.list().collect()):
        (file := Path("copy", name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(objects.get(name).bytes())
    assert cli.json("versions", "--models=copy") == cli.json("versions")
    scored = adclick.load(bucket, "v1").predict(visitors(1).assign(Salary=60000))
    visitor = VISITOR | {"time_on_site": visitors(1).iloc[0, 0]}
    assert [*scored["probability"]] == pytest.approx(pipeline_probabilities("copy/v1", [visitor]))


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_released_folder_can_be_copied_into_a_bucket(cli, bucket, seaweed, stored):
    folder = Path(__file__).parents[1] / "registry/stored" / stored / "models"
    upload(seaweed, bucket, folder)
    assert cli.json("versions") == cli.json("versions", "--models", folder)


def test_trainings_and_promotions_at_once_lose_nothing(cli, bucket):
    command = [*ADCLICK, "train", saved(visitors()), "--json"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert {json.loads(run.communicate()[0])["version"] for run in runs} == {"v1", "v2"}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: adclick.declare(bucket, features=f"n{n}"), range(6)))
    assert len(adclick.load(bucket).card.features) == 8
    assert ModelFolder(bucket).earlier() == [f"v{n}" for n in range(1, 8)]


def test_a_version_that_a_killed_run_left_half_written_does_not_count(
    cli, bucket, seaweed, trained, monkeypatch
):
    objects = upload(seaweed, bucket, trained)
    objects.delete("v3/model.json")
    objects.put(".lock", b"a process that died")
    assert listed(cli) == {"v1": True, "v2": False}
    monkeypatch.setattr(leasing, "LEASE_SECONDS", 0.5)
    assert 'no version "v3"' in cli.refusal("promote", "v3")
    assert cli.train(visitors())["version"] == "v4"


def test_a_writer_that_has_lost_its_lease_changes_nothing(
    cli, bucket, seaweed, trained, monkeypatch
):
    upload(seaweed, bucket, trained)
    monkeypatch.setattr(leasing, "LEASE_SECONDS", 0.5)
    with (stalled := ModelFolder(bucket)).locked():
        cli("promote", "v2")
        with pytest.raises(ModelError, match="another went ahead"):
            stalled.promote("v3")
    assert listed(cli)["v2"]


class Relay(BaseRequestHandler):
    """Passes a connection on to the store, until the server `is_down`."""

    def handle(self):
        with socket.create_connection(self.server.store) as store, suppress(OSError):
            other = {store: self.request, self.request: store}
            while not self.server.is_down:
                for ready in select.select(list(other), [], [], 0.05)[0]:
                    if not (data := ready.recv(2**16)):
                        return
                    other[ready].sendall(data)


@pytest.fixture
def relay(seaweed):
    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.store, server.is_down = ("127.0.0.1", seaweed.server.port), False
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.is_down = True
        server.shutdown()


def test_replicas_follow_a_promotion_and_outlast_the_store(
    cli, bucket, seaweed, trained, relay, serve
):
    upload(seaweed, bucket, trained)
    with pytest.MonkeyPatch.context() as reading:
        reading.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_address[1]}")
        reading.setenv("AWS_ACCESS_KEY_ID", "reader")
        reading.setenv("AWS_SECRET_ACCESS_KEY", "reader")
        replicas = serve(), serve("--workers=2")

    def all_say(words):
        return eventually(lambda: all(words in one.get("/health").text for one in replicas))

    cli("promote", "v2")
    all_say('"v2"')
    assert replicas[0].answer("/metrics?threshold=0.3")["evaluation"]["threshold"] == 0.3
    relay.is_down = True
    cli("rollback")
    all_say("out of reach")
    assert {one.answer("/predict", VISITOR)["model_version"] for one in replicas} == {"v2"}
    relay.is_down = False
    all_say('"v1"')


def test_a_folder_that_is_copied_to_a_bucket_keeps_its_own_key(seaweed, bucket):
    on_disk = adclick.declare("shop", categorical="ad")
    upload(seaweed, bucket, Path("shop"))
    other = adclick.declare(f"{bucket}-blog", categorical="ad")
    assert ModelFolder(bucket).load().model.feedback_key == on_disk.feedback_key
    assert other.feedback_key != on_disk.feedback_key


def test_the_loop_retrains_into_a_bucket(cli, bucket, serve):
    cli("declare", "--feature=n")
    server = serve("--record")
    ids = [server.answer("/rank", {"candidates": [{"n": n % 2}]})["id"] for n in range(240)]
    clicks = [{"id": id_, "clicked": n % 4 == 1} for n, id_ in enumerate(ids)]
    server.answer("/feedback", clicks)
    assert cli.json("retrain", "--click-window=0")["promoted"]
    assert "240 settled rows" in cli("export", "rows.csv", "--click-window=0").out
    assert "Deleted 240 rows" in cli("prune", "--older-than=0").out


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"AWS_SECRET_ACCESS_KEY": None}, "there are no keys for it. Set AWS_ACCESS_KEY_ID and"),
        ({"AWS_SECRET_ACCESS_KEY": "sesame"}, "access is refused"),
        ({"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "reader"}, "access is refused"),
        ({"ADCLICK_MODELS": "s3://missing/models"}, "there is no such bucket"),
        ({"ADCLICK_MODELS": "s3://me:sesame@ads/models"}, "Write s3://BUCKET/PATH"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:{closed}"}, "does not answer"),
    ],
)
def test_each_trouble_gets_a_plain_message(cli, bucket, monkeypatch, variables, words):
    for name, value in variables.items():
        monkeypatch.delenv(name)
        if value:
            monkeypatch.setenv(name, value.format(closed=free_port()))
    message = cli.refusal("declare", "--feature=age")
    assert (words in message, "sesame" in message, message.count("\n")) == (True, False, 1), message


class TakesEveryWrite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("ETag", '"1"')
        self.end_headers()


def test_a_store_that_ignores_conditions_is_refused(cli, bucket, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), TakesEveryWrite) as store:
        threading.Thread(target=store.serve_forever).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.server_port}")
        try:
            assert "ignores conditional writes" in cli.refusal("declare", "--feature=age")
        finally:
            store.shutdown()


class Troubled(BaseHTTPRequestHandler):
    """Passes requests on to the store. The server's `trouble` may answer in the store's place."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def ask_store():
            url = self.server.store + self.path
            headers = dict(self.headers)
            return self.server.client.request(self.command, url, headers=headers, content=body)

        answer = self.server.trouble(self.command, self.path, ask_store)
        self.send_response(answer.status_code)
        for name in {"etag", "last-modified", "content-length"} & set(answer.headers):
            self.send_header(name, answer.headers[name])
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def troubled(bucket, seaweed, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Troubled) as server:
        server.store = seaweed.server.url
        server.client = httpx.Client(trust_env=False, headers={"Accept-Encoding": "identity"})
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()
        server.client.close()


def failure(status, code):
    xml = f'<?xml version="1.0" encoding="UTF-8"?>\n<Error><Code>{code}</Code></Error>'
    return httpx.Response(status, text=xml)


def test_training_needs_one_write_a_second_to_an_object_and_no_deletion(cli, troubled):
    written = {}

    def limit(method, path, ask_store):
        if method in ("DELETE", "POST"):
            return failure(403, "AccessDenied")
        if method != "PUT":
            return ask_store()
        times = written.setdefault(Path(path).name, [])
        if times and time.monotonic() < times[-1] + 1:
            return failure(429, "SlowDown")
        answer = ask_store()
        if answer.is_success:
            times.append(time.monotonic())
        return answer

    troubled.trouble = limit
    cli.train(visitors())
    assert listed(cli) == {"v1": True}
    # A slow machine may renew the lease, between taking and freeing it.
    assert 2 <= len(written[".lock"]) <= 4


def test_a_write_that_commits_and_answers_500_counts(cli, troubled):
    unlucky = {".lock", "model.json"}

    def commit_and_fail(method, path, ask_store):
        answer = ask_store()
        if method == "PUT" and Path(path).name in unlucky:
            unlucky.remove(Path(path).name)
            return failure(500, "InternalError")
        return answer

    troubled.trouble = commit_and_fail
    cli.train(visitors())
    assert listed(cli) == {"v1": True}
    assert not unlucky


@pytest.mark.parametrize("failing", [".lock", "model.json", "current"])
def test_a_training_outlives_a_token_that_expires(cli, bucket, seaweed, troubled, failing):
    def expire(method, path, ask_store):
        if method == "PUT" and Path(path).name == failing:
            return failure(400, "ExpiredToken")
        return ask_store()

    troubled.trouble = expire
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(Path.cwd()))
        message = cli.refusal("train", saved(visitors()))
    assert "keys have expired" in message
    assert "<" not in message
    failing = None
    rescued = list(Path.cwd().glob("adclick-rescued-*/v1"))
    if rescued:
        assert f"kept in {rescued[0]}. If that folder has gone with its container" in message
        upload(seaweed, f"{bucket}/v1", rescued[0])
    else:
        assert "saved as v1" in message
    cli("promote", "v1")
    assert listed(cli) == {"v1": True}


def test_an_unforeseen_answer_is_named_without_its_xml(cli, troubled):
    troubled.trouble = lambda *_: failure(400, "InvalidToken")
    assert "answers 400 Bad Request (InvalidToken)." in cli.refusal("versions")


class Google(BaseHTTPRequestHandler):
    """Exchanges the token `sesame` as in RFC 8693, and lists an empty bucket for the new token."""

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if form["subject_token"] == ["sesame"] and "scope" in form:
            self.answer(200, '{"access_token": "pass", "expires_in": 3600}')
        else:
            self.answer(400, '{"error": "invalid_grant"}')

    def do_GET(self):
        is_known = self.headers["Authorization"] == "Bearer pass"
        self.answer(200 if is_known else 401, "<ListBucketResult></ListBucketResult>")

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def key_file(monkeypatch):
    """The file of an external account. All of Google's addresses lead to a mock."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Google) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        host = f"127.0.0.1:{server.server_port}"
        for variable in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
            monkeypatch.setenv(variable, host)
        monkeypatch.setenv("GOOGLE_BASE_URL", f"http://{host}")
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "key.json")
        account = {
            "type": "external_account",
            "audience": "ads",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"http://{host}/token",
            "credential_source": {"file": "token"},
        }
        Path("key.json").write_text(json.dumps(account))
        yield Path("key.json")
        server.shutdown()


def test_a_google_key_file_that_cannot_be_read_is_named(cli, key_file):
    key_file.write_text("{")
    assert "is not the JSON" in cli.refusal("versions", "--models=gs://ads/models")


def test_an_external_account_names_the_package_that_it_needs(cli, key_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    assert "pip install google-auth" in cli.refusal("versions", "--models=gs://ads/models")


def test_an_external_account_gets_its_token_or_is_told_why_not(cli, key_file):
    pytest.importorskip("google.auth")
    versions = "versions", "--models=gs://ads/models"
    assert "Check its credential_source" in cli.refusal(*versions)
    Path("token").write_text("stale")
    assert "refuses the external account (invalid_grant)" in cli.refusal(*versions)
    Path("token").write_text("sesame")
    assert leasing.Bucket("gs://ads/models").folders() == []
    key_file.write_text('{"type": "external_account"}')
    assert "is incomplete" in cli.refusal(*versions)


def test_the_console_trains_into_a_bucket(bucket, stopping, page, tmp_path):
    with tempfile.TemporaryDirectory() as temporary:
        console = stopping(Console(tmp_path, temporary, "--no-browser", "--models", bucket))
        person = Person(page, console)
        person.click("Try generated data")
        person.sees("What to learn from")
        person.click("Train")
        person.sees("Model v1", "Current")
        assert "Click model v1" in console.get("/report.html?version=v1").text
        console.stop()
    assert adclick.load(bucket).card.version == "v1"


def test_the_examples_of_the_docs_run(bucket, cli, stopping, monkeypatch):
    monkeypatch.delenv("ADCLICK_MODELS")
    follow("docs/warehouse.md", cli, stopping, monkeypatch)
    assert ModelFolder("s3://ads/models").current() == "v1"
