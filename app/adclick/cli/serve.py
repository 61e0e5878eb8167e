"""The commands that start a server: `adclick serve`, `demo` and `ui`."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from adclick.cli import options as shared
from adclick.cli.terminal import err, out
from adclick.options import TrainingOptions


@dataclass(kw_only=True)
class ServiceOptions:
    """The settings that are options too. One that is None is left to `Settings`."""

    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where to listen. [default: 127.0.0.1]")
    ] = None
    port: Annotated[int | None, Option(metavar="NUMBER", help="The port. [default: 8000]")] = None
    threshold: shared.Threshold = None
    workers: Annotated[
        int | None, Option(metavar="NUMBER", help="Processes; one uses one core. [default: 1]")
    ] = None
    root_path: Annotated[
        str | None, Option(metavar="PATH", help="The prefix under which a proxy shows the service.")
    ] = None
    access_log: Annotated[
        bool | None, Option("--access-log", help="Log a line for each request.")
    ] = None
    record: Annotated[
        bool | None, Option("--record", help="Store each prediction, and take feedback on it.")
    ] = None
    learn: Annotated[
        bool | None,
        Option(
            "--learn/--no-learn",
            help="When recording: let /rank learn from each click. [default: on]",
        ),
    ] = None
    explore: Annotated[
        float | None,
        Option(
            metavar="SHARE", help="When recording: how much to try unlikely ads. [default: 0.05]"
        ),
    ] = None
    click_window: shared.ClickWindow = None


@shared.taking(ServiceOptions)
def serve(models: shared.Models = shared.DEFAULT_MODELS, **options: Any) -> None:
    """Serve the current model. Each option is also a variable, such as ADCLICK_PORT."""
    from adclick.api import server
    from adclick.settings import Settings

    server.serve(Settings.from_options(models=models, **options))


@shared.taking(ServiceOptions)
def demo(**options: Any) -> None:
    """Train on generated data in a temporary folder, then serve. Nothing is kept."""
    from adclick.api import server
    from adclick.evaluation.wording import verdict
    from adclick.registry.card import DEMO_FILE, DEMO_VERSION
    from adclick.registry.folder import ModelFolder
    from adclick.settings import Settings
    from adclick.tables.source import TableFile
    from adclick.training.demo import generate_visitors
    from adclick.training.train import train

    with tempfile.TemporaryDirectory(prefix="adclick-demo-") as temporary:
        folder = Path(temporary)
        settings = Settings.from_options(
            **options, models=folder / "models", data_dir=folder / "data"
        )
        # Trial requests must not become a real model's training data.
        settings.database_url = None
        sample = folder / DEMO_FILE
        generate_visitors().to_csv(sample, index=False)
        models = ModelFolder(settings.models)
        card = train(TableFile(sample), TrainingOptions(), models, version=DEMO_VERSION).card
        out.say(
            "Trained the version demo on generated visitors.",
            *verdict(card.evaluation, card.target.words)[:2],
        )
        out.say(f"Report: {Path(settings.models, card.version, 'report.html')}")
        server.serve(settings, partial(_suggest_request, with_key=bool(settings.api_key)))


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


def _suggest_request(url: str, with_key: bool) -> None:
    key = ' -H "Authorization: Bearer $ADCLICK_API_KEY"' if with_key else ""
    body = '{"time_on_site": 35, "salary": 60000}'
    out.heading("Try it from another terminal:")
    out.say(f"curl {url}/predict{key} -H 'Content-Type: application/json' -d '{body}'\n")
