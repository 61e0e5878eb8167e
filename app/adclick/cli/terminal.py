"""Printing. A column's name or a level is always text: never markup, never a control code."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from adclick.text import printable


class Terminal:
    def __init__(self, stderr: bool) -> None:
        self.console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)

    def say(self, *paragraphs: str, style: str | None = None) -> None:
        for paragraph in paragraphs:
            lines = "\n".join(map(printable, paragraph.split("\n")))
            # Lines are not wrapped here, so that a command or a path can be copied whole.
            self.console.print(self._encodable(lines), style=style, soft_wrap=True)

    def heading(self, title: str) -> None:
        self.say(f"\n{title}", style="bold")

    def table(self, rows: list[list[str]]) -> None:
        """Prints a table whose first row is its header."""
        header, *body = rows
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for title in header:
            table.add_column(self._cell(title), overflow="fold")
        for row in body:
            table.add_row(*map(self._cell, row))
        self.console.print(table)

    def _cell(self, text: str) -> str:
        return self._encodable(printable(text))

    def _encodable(self, text: str) -> str:
        encoding = self.console.encoding
        return text.encode(encoding, "backslashreplace").decode(encoding)


out = Terminal(stderr=False)
err = Terminal(stderr=True)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


@contextmanager
def progress_bar(hidden: bool = False) -> Iterator[Callable[[str, float | None], None]]:
    """Yields a function that draws a progress bar, only on a terminal and until the work ends."""
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns,
        console=err.console,
        transient=True,
        redirect_stdout=False,
        disable=hidden or not sys.stderr.isatty(),
    ) as bar:

        def show(step: str, share: float | None) -> None:
            if not bar.tasks or bar.tasks[0].description != step:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(step, total=None)
            if share is not None:
                bar.update(bar.task_ids[0], total=1, completed=share)

        yield show
