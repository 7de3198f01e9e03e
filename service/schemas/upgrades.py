"""Reading what an earlier release stored, which lacks fields that were added or renamed since."""

from __future__ import annotations

from typing import Any

# Release 0.1.0 marked a failed start only by these words. They are stored data, so they never change.
_FAILED_START = ("it fails to start", "its file cannot be read")


def with_failed_to_start(fields: Any) -> Any:
    """Add `failed_to_start` to the fields of a result or a finding that has none."""
    if isinstance(fields, dict) and fields.get("verdict") == "error" and "failed_to_start" not in fields:
        return fields | {"failed_to_start": str(fields.get("detail")).startswith(_FAILED_START)}
    return fields


def current_description(fields: Any) -> Any:
    """Give the stored fields of a place's description their present names."""
    if isinstance(fields, dict) and "economy" in fields:
        return {"relaxation": fields["economy"], "failed_to_start": fields.get("broken", False)} | fields
    return fields
