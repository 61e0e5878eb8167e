"""The service's log, on standard error: plain on a terminal, and JSON lines elsewhere."""

import json
import logging
import sys
from datetime import UTC, datetime


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.process,
            "message": super().format(record),
        }
        return json.dumps(line)


def start_logging() -> None:
    plain = logging.Formatter("%(asctime)s %(levelname)-5s %(message)s", "%H:%M:%S")
    handler = logging.StreamHandler()
    handler.setFormatter(plain if sys.stderr.isatty() else JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("adclick").setLevel(logging.INFO)
