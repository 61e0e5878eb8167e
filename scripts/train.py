#!/usr/bin/env python3
"""The same as `adclick train`. Outside adclick's environment, it sets up .venv and runs there."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    python = sys.executable
    if not find_spec("adclick"):
        root = Path(__file__).resolve().parents[1]
        if failed := subprocess.call([root / "scripts/setup"]):
            sys.exit(failed)
        python = str(root / ".venv/bin/python")
    os.execv(python, [python, "-m", "adclick", "train", *sys.argv[1:]])
