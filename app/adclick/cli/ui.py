"""`adclick ui`."""

from typing import Annotated

from typer import Option

from adclick.cli import options as shared
from adclick.cli.terminal import err, out


def ui(
    models: shared.Models = shared.DEFAULT_MODELS,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="NUMBER", help="The port.")] = 8001,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the link.")] = False,
    root_path: Annotated[
        str, Option(metavar="PATH", help="The prefix under which a proxy shows the console.")
    ] = "",
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A host name by which browsers reach it; repeat for more."),
    ] = None,
    max_upload: Annotated[
        int, Option(metavar="MB", min=1, help="The largest file that it takes.")
    ] = 1000,
    click_window: shared.ClickWindow = None,
) -> None:
    """Open the console: train, score, promote and watch in a browser."""
    from adclick.console import server
    from adclick.settings import Settings

    def announce(link: str) -> None:
        out.say(link)
        err.say("That link opens the console, for anyone who has it. Ctrl+C stops the console.")

    settings = Settings.from_options(
        models=models, host=host, port=port, root_path=root_path, click_window=click_window
    )
    server.serve(settings, allow_host or [], max_upload, not no_browser, announce)
