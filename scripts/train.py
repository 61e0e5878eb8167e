#!/usr/bin/env python3
"""The same as `adclick train`. Outside adclick's environment, it sets up .venv and runs there."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    arguments = ["train", *sys.argv[1:]]
    if find_spec("adclick"):
        from adclick.cli.main import main

        main(arguments)
    elif os.name == "nt":  # scripts/setup needs sh
        sys.exit(r"Set up as the README says, then run: .venv\Scripts\adclick train FILE")
    else:
        root = Path(__file__).resolve().parents[1]
        if failed := subprocess.call([root / "scripts/setup"]):
            sys.exit(failed)
        python = str(root / ".venv/bin/python")
        os.execv(python, [python, "-m", "adclick", *arguments])
