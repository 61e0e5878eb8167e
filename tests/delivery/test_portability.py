"""Saving, with the system's calls made to behave as they do on Windows and macOS."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from adclick import files
from tests.support import run, saved, visitors

# Runs each command of a JSON list. A file named by an argument stays open in another program.
AS_ON_WINDOWS = """
import errno, fcntl, itertools, json, os, sys
import filelock, subprocess  # these have code of their own for Windows, which cannot run here
sys.modules["fcntl"] = None
commands, *held_open = sys.argv[1:]
real_open, real_fsync, renames = os.open, os.fsync, itertools.count()

def open_no_folder(path, flags, *more, **options):
    # shutil.rmtree opens folders only on systems that can.
    if os.path.isdir(path) and sys._getframe(1).f_globals["__name__"] != "shutil":
        raise PermissionError(errno.EACCES, "Permission denied")
    return real_open(path, flags, *more, **options)

def fsync_if_writable(descriptor):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Bad file descriptor")
    real_fsync(descriptor)

def meeting_a_reader(rename):
    def attempt(source, target):
        if next(renames) % 3 < 2 or os.path.basename(target) in held_open:
            raise PermissionError(errno.EACCES, "Access is denied")
        rename(source, target)
    return attempt

os.open, os.fsync = open_no_folder, fsync_if_writable
os.rename, os.replace = map(meeting_a_reader, (os.rename, os.replace))
from adclick.cli.main import main
for command in json.loads(commands):
    try:
        main(command.split())
    except SystemExit as exit:
        if exit.code:
            raise
"""


def on_windows(*commands):
    return [sys.executable, "-c", AS_ON_WINDOWS, json.dumps(commands)]


@pytest.mark.slow
def test_the_commands_that_save_work_on_windows(models):
    saved(visitors())
    outputs = ["scored.csv", "scored.xlsx", "scored.parquet"]
    scoring = [f"predict table.csv --output {name}" for name in outputs]
    changes = ["train table.csv", "promote v2", "rollback", "report --output report.html"]
    run(*on_windows(*changes, *scoring))
    assert (models / "current").read_text() == "v4\n"
    assert Path("report.html").read_bytes() == (models / "v4/report.html").read_bytes()
    assert len(Path("scored.csv").read_text().splitlines()) == 401
    assert all(Path(name).stat().st_size for name in outputs)


@pytest.mark.slow
def test_an_output_that_is_open_in_excel_is_kept_and_the_cause_named(models):
    saved(visitors())
    Path("scored.csv").write_text("earlier")
    command = [*on_windows("predict table.csv --output scored.csv"), "scored.csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Close any program that has it open" in done.stderr
    assert Path("scored.csv").read_text() == "earlier"


def test_macos_is_asked_to_empty_the_drives_cache(monkeypatch):
    asked = []
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda descriptor, command: asked.append(command))
    files.replace_text(Path("current"), "v1")
    assert asked == [51, 51]  # the file, then its folder
