"""One line for each event, with its fields by name: as `key=value` text, or as JSON."""

from __future__ import annotations

import json
import logging
import re
from datetime import UTC, datetime
from typing import Literal

Style = Literal["text", "json"]

_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message", "data"}


class _Formatter(logging.Formatter):
    def __init__(self, style: Style) -> None:
        super().__init__()
        self._as_json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "logger": record.name, "event": record.getMessage()}
        fields |= {name: value for name, value in vars(record).items() if name not in _BUILT_IN}
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(fields, default=str)
        del fields["logger"]
        return " ".join(f"{name}={_quoted(str(value))}" for name, value in fields.items())


def _quoted(text: str) -> str:
    """No text of a user's can start a line, pass for a field or steer a terminal."""
    return text if re.fullmatch(r"[\w.:/+@,-]+", text, re.ASCII) else json.dumps(text)


def log_to_standard_error(style: Style) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("crossplace").setLevel(logging.INFO)
    logging.captureWarnings(True)
