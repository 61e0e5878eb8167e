"""Who gets in, and what is kept."""

import httpx
import pytest

from adclick.console import work
from adclick.console.server import Guard
from tests.api.test_docs import NGINX
from tests.support import Server, eventually, free_port, program, saved, visitors

TABLE = visitors().to_csv(index=False).encode()


def test_only_the_printed_link_lets_a_browser_in(console):
    assert console.link.startswith(f"http://127.0.0.1:{console.port}/?token=")
    with httpx.Client(base_url=console.url, trust_env=False) as stranger:
        for path in ("/", "/versions", "/console.js", "/report.html?version=v1", "/?token=é"):
            assert stranger.get(path).status_code == 403
        assert stranger.post("/sample").status_code == 403
        [name] = console.cookies
        assert stranger.get("/", headers={"cookie": f"{name}=guess"}).status_code == 403
        answer = stranger.get("/", params={"token": console.token})
        assert answer.headers["location"] == "./"
        assert "HttpOnly; SameSite=lax" in answer.headers["set-cookie"]
        assert stranger.get("/").is_success
    assert console.log().count(console.token) == 1


def test_the_token_on_a_browsers_command_line_works_once():
    guard = Guard("127.0.0.1", [])
    token = guard.single_use_token()
    assert [guard._takes_token(token), guard._takes_token(token)] == [True, False]


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "127.0.0.1.other.example:8001"},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_other_hosts_and_sites_are_refused_even_with_the_cookie(console, headers):
    assert console.post("/sample", headers=headers).status_code == 403
    assert console.uploads() == []


def test_a_saved_report_cannot_act_with_the_cookie(with_models, person):
    (with_models.models / "v1/report.html").write_text("""<body><script>
        const read = (what) => { try { what(); return "open" } catch { return "shut" } };
        const found = [read(() => document.cookie), read(() => sessionStorage), origin];
        fetch("sample", {method: "POST", mode: "no-cors", credentials: "include"})
            .then(() => "open", () => "shut")
            .then((sent) => document.body.append(`${found} ${sent}`));
    </script>""")
    person.page.goto(f"{with_models.url}/report")
    person.page.frame_locator("iframe").get_by_text("shut,shut,null shut").wait_for()
    person.page.goto(f"{with_models.url}/report.html?version=v1")
    person.page.get_by_text("shut,shut,null shut").wait_for()
    assert with_models.uploads() == []
    assert with_models.get("/report.html?version=../models/v1").status_code == 400


@pytest.mark.slow
def test_uploads_are_limited_private_and_gone_when_it_stops(launch, stopping, tmp_path):
    console = stopping(launch(tmp_path, "--no-browser", "--max-upload=1"))
    for content in (bytes(1_000_001), iter([bytes(600_000)] * 2)):  # with a length, and without
        answer = console.upload(content)
        assert answer.status_code == 413
        assert "over the limit of 1 MB" in answer.json()["problem"]
        assert console.uploads() == []
    assert console.upload(TABLE, name="../../up.csv").is_success
    [file] = console.uploads()
    [private] = console.temporary.glob("adclick-ui-*")
    assert [path.stat().st_mode & 0o777 for path in (private, file)] == [0o700, 0o600]
    assert file.read_bytes() == TABLE
    assert console.stop() == 0
    assert list(console.temporary.iterdir()) == []


def test_a_dropped_file_is_sent_unless_it_is_too_large(person):
    def drop(size):
        person.page.evaluate(
            """([text, size]) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([text], "dropped.csv"));
                if (size) Object.defineProperty(dataTransfer.files[0], "size", {value: size});
                document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
            }""",
            [TABLE.decode(), size],
        )

    drop(10**9 + 1)
    person.sees("over the limit of 1,000 MB")
    drop(None)
    person.sees("dropped.csv", "What to learn from")


def test_an_upload_that_is_cut_off_leaves_nothing(console):
    [(name, value)] = console.cookies.items()
    with console.raw_connection() as connection:
        connection.sendall(
            "POST /upload?purpose=train&name=a.csv HTTP/1.1\r\nhost: 127.0.0.1\r\n"
            f"cookie: {name}={value}\r\ncontent-length: 1000\r\n\r\na,b".encode()
        )
        eventually(console.uploads)
    eventually(lambda: not console.uploads())


def test_an_idle_upload_is_deleted_after_an_hour(tmp_path):
    desk = work.Desk(tmp_path, 1)
    old, recent = desk.add("train", "old.csv"), desk.add("train", "recent.csv")
    old.used_at -= 3601
    desk.tidy()
    assert [old.file.exists(), recent.file.exists()] == [False, True]


def test_behind_a_proxys_prefix(launch, stopping, tmp_path, page):
    options = "--no-browser", "--root-path=/ads", "--allow-host=ads.example"
    console, port = stopping(launch(tmp_path, *options)), free_port()
    assert console.get("/ads/versions", headers={"origin": "http://ads.example"}).is_success
    config = tmp_path / "nginx.conf"
    config.write_text(NGINX.format(folder=tmp_path, port=port, upstream=console.url))
    command = [program("nginx"), "-e", "stderr", "-c", config]
    proxy = stopping(Server(command, port, tmp_path / "nginx.log"), wait=False)
    eventually(lambda: proxy.get("/ads/").status_code == 403)

    page.goto(f"{proxy.url}/ads/?token={console.token}")
    assert page.url == f"{proxy.url}/ads/"
    assert [cookie["path"] for cookie in page.context.cookies()] == ["/ads"]
    page.get_by_label("Choose a file").set_input_files(saved(visitors()))
    page.get_by_role("button", name="Train").click()
    page.get_by_role("link", name="Read the report").click()
    page.frame_locator("iframe").get_by_role("heading", name="Click model v1").wait_for()
    assert page.url == f"{proxy.url}/ads/report?version=v1"
