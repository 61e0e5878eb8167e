"""The docs page and its schema. Neither needs the internet, nor the API key."""

from importlib.resources import files

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from adclick.api.answers import Json
from adclick.api.examples import add_answers

SCRIPT = "/docs/swagger-ui-bundle.js"
STYLE = "/docs/swagger-ui.css"
ICON = "/docs/favicon-32x32.png"

router = APIRouter(include_in_schema=False)


@router.get("/")
@router.get("/docs/")
async def home(request: Request) -> RedirectResponse:
    return RedirectResponse(f"{request.app.settings.root_path}/docs")


@router.get("/openapi.json")
async def schema(request: Request) -> Json:
    document = request.app.openapi()
    await add_answers(document, request.app.predictor, not request.app.settings.api_key)
    return Json(document)


@router.get("/docs")
async def page(request: Request) -> HTMLResponse:
    root = request.app.settings.root_path
    return get_swagger_ui_html(
        title="adclick",
        openapi_url=f"{root}/openapi.json",
        swagger_js_url=root + SCRIPT,
        swagger_css_url=root + STYLE,
        swagger_favicon_url=root + ICON,
        swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
    )


@router.get(SCRIPT)
@router.get(STYLE)
@router.get(ICON)
async def asset(request: Request) -> FileResponse:
    name = request.scope["route"].path.removeprefix("/docs/")
    return FileResponse(str(files("fastapi_swagger.resources") / name))
