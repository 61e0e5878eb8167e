"""The service's log, on standard error: plain on a terminal, and JSON lines elsewhere."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "process": record.process,
            "message": super().format(record),
        }
        return json.dumps(line)


def log_config() -> dict[str, Any]:
    plain = {"format": "%(asctime)s %(levelname)-5s %(message)s", "datefmt": "%H:%M:%S"}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": plain if sys.stderr.isatty() else {"()": JsonLines}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"adclick": {"level": "INFO"}},
    }
