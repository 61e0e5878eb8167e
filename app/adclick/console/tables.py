"""The pages that take a file: from its upload, through its columns, to a model or a scored list."""

from functools import partial
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from starlette.requests import ClientDisconnect

from adclick.console import tasks
from adclick.console.pages import Form, TheDesk, TheFolder, redirect, render
from adclick.console.tasks import READING, ROLES, Choices, Saved, Scored
from adclick.console.work import Desk, Work
from adclick.errors import AdclickError
from adclick.registry.card import DEMO_FILE
from adclick.registry.folder import ModelFolder
from adclick.training.demo import generate_visitors

router = APIRouter()


@router.get("/")
def start_training(desk: TheDesk) -> Response:
    return render("train.html", desk=desk)


@router.get("/score")
def start_scoring(desk: TheDesk, folder: TheFolder, version: str | None = None) -> Response:
    shown = desk.version_to_show(folder, version)
    return render("score.html", desk=desk, folder=folder, model=shown and shown.model)


@router.post("/upload")
async def upload(
    request: Request,
    desk: TheDesk,
    folder: TheFolder,
    purpose: Literal["train", "score"],
    name: str,
    version: str = "",
) -> Response:
    """Stores the body, which is the file itself. The answer names the next page or the problem."""
    try:
        desk.check_size(int(request.headers.get("content-length", 0)))
        work = await desk.receive(purpose, name, request.stream())
    except AdclickError as error:
        return JSONResponse({"problem": str(error)}, 413)
    except (OSError, ClientDisconnect) as error:
        return JSONResponse({"problem": f"The file could not be stored: {error}."}, 507)
    work.version = version
    if version:
        await run_in_threadpool(desk.follow, folder, version)
    await run_in_threadpool(_start_preview, work, {}, folder)
    return JSONResponse({"next": f"work?id={work.id}"})


@router.post("/sample")
def try_generated_data(desk: TheDesk, folder: TheFolder) -> Response:
    work = desk.add("train", DEMO_FILE)
    generate_visitors().to_csv(work.file, index=False)
    _start_preview(work, {}, folder)
    return redirect("work", id=work.id)


@router.get("/work")
def show_work(id: str, desk: TheDesk, folder: TheFolder) -> Response:
    """Shows the work at any stage, under one address, so that a reload finds it again."""
    work = desk.find(id)
    if work.is_running:
        return render("waiting.html", work=work)
    if work.job:
        work.job.is_seen = True
    if isinstance(work.result, Saved):
        return redirect("model", version=work.result.version)
    if isinstance(work.result, Scored):
        return render("scored.html", work=work, card=folder.readable_card(work.version))
    problem = (work.job and work.job.problem) or work.look.problem
    if work.purpose == "retrain":
        return render("error.html", message=problem or "The retraining was cancelled.")
    if work.purpose == "score":
        card = folder.load(work.version).card
        return render("match.html", work=work, problem=problem, card=card)
    return render("columns.html", work=work, problem=problem)


@router.post("/work")
def go_on(id: str, choices: Form, desk: TheDesk, folder: TheFolder) -> Response:
    """Trains or scores. After a choice that bears on the columns, it previews the file again."""
    work = desk.find(id)
    if work.is_running or work.result or work.purpose == "retrain":
        return redirect("work", id=id)
    changed = _changed_readings(work, choices)
    if changed & {"sheet", "encoding"}:  # The columns may then have other names.
        choices = {name: value for name, value in choices.items() if name not in ROLES}
    elif "target" in changed:
        choices.pop("positive", None)
    if changed or work.look.problem or not work.look.top.header:
        _start_preview(work, choices, folder)
    else:
        _train_or_score(work, choices, desk, folder)
    return redirect("work", id=id)


@router.post("/draft")
def keep_draft(id: str, choices: Form, desk: TheDesk) -> Response:
    """Keeps the choices that need no new preview, so that a reload shows them again."""
    work = desk.find(id)
    # The fields are named by the columns' places, which hold only for the same preview.
    if not (work.is_running or _changed_readings(work, choices)):
        work.choices = choices
    return Response(status_code=204)


@router.get("/progress")
def progress(id: str, desk: TheDesk) -> Response:
    job = desk.find(id).job
    if job and job.is_running:
        return JSONResponse({"step": job.step, "share": job.share})
    return JSONResponse(None)


@router.get("/news")
def news(desk: TheDesk) -> Response:
    """Tells any page of the work that has ended unseen, and whether to ask again."""
    works = desk.in_hand("train", "score", "retrain")
    # This is read first, so that work which ends in between is not missed.
    more_to_come = any(work.is_running for work in works)
    notices = render("news.html", works=[work for work in works if work.is_news])
    return JSONResponse({"html": bytes(notices.body).decode(), "more_to_come": more_to_come})


@router.post("/cancel")
def cancel(id: str, desk: TheDesk) -> Response:
    job = desk.find(id).job
    if job:
        job.cancel()
    return redirect("work", id=id)


@router.post("/discard")
def discard(id: str, desk: TheDesk) -> Response:
    work = desk.find(id)
    desk.discard(work)
    return redirect("score" if work.purpose == "score" else "./")


@router.get("/download")
def download(id: str, desk: TheDesk) -> Response:
    work = desk.find(id)
    if not isinstance(work.result, Scored):
        return redirect("work", id=id)
    return FileResponse(work.result.file, filename=f"{work.file.stem}-{work.result.file.name}")


def _changed_readings(work: Work, choices: Choices) -> set[str]:
    """Returns the choices that have changed, of those that call for a new preview."""
    return {name for name in (*READING, *ROLES) if choices.get(name) != work.choices.get(name)}


def _start_preview(work: Work, choices: Choices, folder: ModelFolder) -> None:
    if work.purpose == "train":
        work.start("Reading", partial(tasks.look_to_train, work.file, choices, work.look))
    else:
        card = folder.load(work.version).card
        work.version = card.version  # A promotion meanwhile must not change the model.
        work.start("Reading", partial(tasks.look_to_score, work.file, choices, card))


def _train_or_score(work: Work, choices: Choices, desk: Desk, folder: ModelFolder) -> None:
    work.choices = choices
    if work.purpose == "train":
        models = folder.store.place()
        task = partial(tasks.train, work.file, choices, work.look.proposal, models)
        work.start("Training", task, partial(desk.follow, folder))
    else:
        card = folder.load(work.version).card
        work.start("Scoring", partial(tasks.score, work.file, choices, card, work.folder))
