"""Describing an exception that a user's code raised."""

from __future__ import annotations

import traceback
from pathlib import Path

from crossplace.kernels.file_versions import is_ours, is_users

_SKIPS = {"Skipped", "SkipTest"}  # pytest's and unittest's; by name, since a place imports neither


def format_exception(error: BaseException) -> str:
    """Describe an exception, with the innermost line of the user's own code, or else of a library."""
    frames = traceback.extract_tb(error.__traceback__)
    foreign = [frame for frame in frames if not is_ours(frame.filename) and not frame.filename.startswith("<")]
    blamed = [frame for frame in foreign if is_users(frame.filename)] or foreign
    where = f" ({Path(blamed[-1].filename).name}, line {blamed[-1].lineno})" if blamed else ""
    return _encodable(f"{type(error).__name__}: {message_of(error)[:4000]}".removesuffix(": ") + where)


def message_of(error: BaseException) -> str:
    try:
        return _encodable(str(error).strip())
    except Exception:
        return "(its message cannot be read)"


def is_test_skip(error: BaseException) -> bool:
    return any(kind.__name__ in _SKIPS for kind in type(error).__mro__)


def skip_reason(error: BaseException) -> str | None:
    """Give the reason, if the exception is a kernel's way to skip a case."""
    if isinstance(error, NotImplementedError) or is_test_skip(error):
        return message_of(error)[:4000] or "not implemented"
    if isinstance(error, ValueError) and "negative strides are not" in message_of(error):  # from torch.from_numpy
        return "PyTorch takes no array with negative strides"
    return None


def _encodable(text: str) -> str:
    """Bytes that were not UTF-8 arrive as lone surrogates, which no report can hold. PostgreSQL takes no NUL."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
