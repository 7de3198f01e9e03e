"""Describing an exception that a user's code raised."""

from __future__ import annotations

import os
import traceback
from pathlib import Path

_OURS = str(Path(__file__).resolve().parents[1])


def format_exception(error: BaseException) -> str:
    """Describe an exception, with the first line of its traceback that is outside crossplace."""
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not os.path.realpath(f.filename).startswith(_OURS)
    ]
    where = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error).strip()[:4000]}{where}"
