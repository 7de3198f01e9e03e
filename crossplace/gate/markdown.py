"""A review as Markdown, for a CI run's summary page or a pull request."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from crossplace.gate.checks import Check
from crossplace.gate.review import Review, in_words
from crossplace.service.schemas.report import VERDICTS, Verdict

_MOST_ROWS = 50  # hosts cut a summary off at some size
_WHERE = ("op", "place", "dtype", "orders")


def markdown(review: Review) -> str:
    counts: dict[str, Counter[Verdict]] = defaultdict(Counter)
    for check in review.checks:
        counts[check.place][check.verdict] += 1
    warnings = [(c, p) for c in review.checks for p in c.problems if p.verdict == "warn" and not review.strict]
    totals = [[place, *(f"{found[verdict]:,}" for verdict in VERDICTS)] for place, found in counts.items()]
    skipped = Counter((check.place, check.detail) for check in review.checks if check.verdict == "skipped")
    parts = [
        f"## crossplace: {'refused' if review.refusals else review.verdict if review.finished else 'cancelled'}\n",
        f"{review.tally()}. A check is one op on one place, in one dtype and at one order.\n",
        _table("Checks", ["place", *VERDICTS], totals),
        _table("Refused", ["job", "why"], review.refusals),
        _table("New", [*_WHERE, "finding"], _merged((c, f"{p.verdict}: {p.text}") for c, p in review.new)),
        _table(
            "No longer shown", ["finding", "reason"], [(in_words(key), review.known[key].reason) for key in review.gone]
        ),
        _table("Not tested", ["what"], [[line] for line in review.untested]),
        _table("Known", [*_WHERE, "reason"], _merged((check, why) for check, _, why in review.accepted)),
        _table("Warnings", [*_WHERE, "cause"], _merged((check, problem.cause or "") for check, problem in warnings)),
        _table("Warnings of places", ["place", "warning"], review.warnings),
        _table("Skipped", ["place", "why", "checks"], [(*key, str(count)) for key, count in skipped.most_common()]),
    ]
    return "\n".join(filter(None, parts))


def _merged(found: Iterable[tuple[Check, str]]) -> list[list[str]]:
    orders: dict[tuple[str, str, str, str], dict[str, None]] = defaultdict(dict)
    for check, text in found:
        orders[check.subject, check.place, check.where.dtype, text][str(check.where.order)] = None
    return [[*where, " ".join(numbers), text] for (*where, text), numbers in orders.items()]


def _table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([_as_text(cell) for cell in row] for row in rows[:_MOST_ROWS])]
    rest = f"\nAnd {len(rows) - _MOST_ROWS:,} more.\n" if len(rows) > _MOST_ROWS else ""
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + rest if rows else ""


def _as_text(text: str) -> str:
    line = "".join(char for char in " ".join(text.split()) if char.isprintable())[:600]
    return re.sub(r"[\\`*_\[\]<>|&~$!#@]|:(?=\S)|(?<=www)\.", r"\\\g<0>", line)
