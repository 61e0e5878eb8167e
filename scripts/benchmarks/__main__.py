import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    learning,
    library,
    loop,
    recorded,
    serving,
    site,
    soak,
    training,
    upkeep,
    warehouse,
    year,
)

UNDER_LOAD = {"serving": serving, "soak": soak, "recorded": recorded, "learning": learning}
BENCHMARKS = {
    **UNDER_LOAD,
    "training": training,
    "accuracy": accuracy,
    "loop": loop,
    "site": site,
    "warehouse": warehouse,
    "library": library,
    "year": year,
    "upkeep": upkeep,
}

parser = argparse.ArgumentParser("scripts/benchmark", formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument(
    "name",
    nargs="?",
    default="serving",
    choices=BENCHMARKS,
    help="\n".join(f"{name}: {module.__doc__}" for name, module in BENCHMARKS.items()),
)
parser.add_argument("--rounds", type=int, default=5, help="interleaved rounds (default: 5)")
parser.add_argument("--brief", action="store_true", help="shorter loads, for serving and soak")
parser.add_argument(
    "--rows",
    type=int,
    help=f"the larger size, for year (default: {year.ROWS:,}) and upkeep ({upkeep.ROWS:,})",
)
arguments = parser.parse_args()
if arguments.name in UNDER_LOAD and not (shutil.which("wrk") and len(os.sched_getaffinity(0)) > 1):
    parser.error("this benchmark needs two cores, and wrk (Debian: apt install wrk)")
if arguments.brief and arguments.name not in ("serving", "soak"):
    parser.error("only serving and soak can be brief")
if arguments.rows and (
    arguments.name not in ("year", "upkeep") or arguments.rows <= year.ROWS_OF_THE_DAY
):
    parser.error(f"only year and upkeep take --rows, and over {year.ROWS_OF_THE_DAY:,}")
options = {name: vars(arguments)[name] for name in ("brief", "rows") if vars(arguments)[name]}
with tempfile.TemporaryDirectory(prefix="adclick-benchmark-") as folder:
    os.chdir(folder)
    BENCHMARKS[arguments.name].run(Path(folder), arguments.rounds, **options)
