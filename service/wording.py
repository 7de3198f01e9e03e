"""How a result reads, in the terminal and on a page alike."""

from __future__ import annotations

from crossplace.service.report import Result


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def notes(result: Result) -> str:
    """Why the verdict is what it is, and how far to trust it."""
    parts = [": ".join(part for part in (result.cause, result.detail) if part)]
    if result.verdict == "fail" and (worst := result.worst):
        parts.append(f"at {worst.index} got {worst.got:.9g}, want {worst.want:.9g} ± {worst.budget:.2g}")
    if result.step is not None:
        parts.append(f"worst at step {result.step}")
    if result.nearer:
        parts.append(f"{result.nearer} is nearer the reference")
    if result.blind:
        parts.append("blind: all zeros would do as well")
    if result.unjudged:
        parts.append(f"{result.unjudged:,} unjudged")
    return "; ".join(part for part in parts if part)
