"""Commands to paste. Without its model folder, one would act on another site's models."""

import os
import shlex
from dataclasses import dataclass

from adclick.cli.options import DEFAULT_MODELS, MODELS_VARIABLE
from adclick.errors import ShellSpelling


def command_line(words: str, models: str) -> str:
    """Returns a command that names the model folder, unless every terminal would take that one."""
    if models == DEFAULT_MODELS and not os.environ.get(MODELS_VARIABLE):
        return f"adclick {words}"
    return f"adclick {words} --models {shlex.quote(models)}"


@dataclass
class FolderSpelling(ShellSpelling):
    """Makes any message name its commands for this model folder."""

    models: str

    def command(self, words: str) -> str:
        return f"`{command_line(words, self.models)}`"
