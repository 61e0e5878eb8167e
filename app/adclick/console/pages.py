"""What all pages share: the templates, and what a request brings.

Every page lies directly under the root, and every link is relative. So any prefix works.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlencode

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from jinja2 import ChoiceLoader, PackageLoader

from adclick.console import controls, naming
from adclick.console.work import FAILED, Desk
from adclick.loop.results import trials
from adclick.registry.card import Card
from adclick.registry.folder import ModelFolder
from adclick.report.page import template_environment
from adclick.settings import Settings
from adclick.text import counted, exact, shortened

_templates = template_environment()
_templates.loader = ChoiceLoader(
    [PackageLoader("adclick.console"), PackageLoader("adclick.report")]
)
_templates.globals.update(controls=controls, naming=naming, trials=trials)
_templates.globals["pairs"] = lambda values: [(value, value) for value in values]
_templates.filters.update(counted=counted, exact=exact, shortened=shortened, whole="{:,}".format)
_templates.filters["minute"] = "{:%Y-%m-%d %H:%M}".format
_templates.tests["trained"] = lambda model: isinstance(model, Card)


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status)


def render_in_parts(
    template: str, read: Callable[[], Mapping[str, Any]], **values: Any
) -> StreamingResponse:
    """Sends the top of a page at once, with a progress bar, and the rest when `read` returns.

    `read` gives the values that take long to find. The style sheet hides the bar once more follows.
    """
    page = _templates.get_template(template)

    def parts() -> Iterator[str]:
        yield page.render(values, part="top")
        try:
            yield page.render(values, **read(), part="rest")
        except Exception as error:
            # The status is sent, so the app's own handler would come too late.
            sys.excepthook(type(error), error, error.__traceback__)
            yield _templates.get_template("error.html").render(message=FAILED, part="rest")

    # Without this header, nginx would hold back the top.
    return StreamingResponse(parts(), media_type="text/html", headers={"X-Accel-Buffering": "no"})


def redirect(page: str, **query: str) -> RedirectResponse:
    return RedirectResponse(f"{page}?{urlencode(query)}" if query else page, 303)


async def _form(request: Request) -> dict[str, str]:
    """Returns a form's filled fields. Pages URL-quote options, as browsers alter line breaks."""
    fields = parse_qsl((await request.body()).decode(errors="replace"))
    return {name: unquote(value) for name, value in fields}


def _settings(request: Request) -> Any:
    return request.app.state.settings


def _folder(request: Request) -> ModelFolder:
    return ModelFolder(request.app.state.settings.models)


def _desk(request: Request) -> Any:
    return request.app.state.desk


# A route gets one of these by giving a parameter its type.
Form = Annotated[dict[str, str], Depends(_form)]
TheSettings = Annotated[Settings, Depends(_settings)]
TheFolder = Annotated[ModelFolder, Depends(_folder)]
TheDesk = Annotated[Desk, Depends(_desk)]
