"""A folder's results as a ranking of its layers, by how far each place is off."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from crossplace.cli.terminal import console, printable, table, verdict_text
from crossplace.service.report import SEVERITY, Report, Result, worst_of
from crossplace.service.wording import counted, figure

_SHOWN = 20  # layers for each place, beside any that fail


class Row(NamedTuple):
    layer: str
    op: str
    result: Result


def _badness(row: Row) -> tuple[int, float]:
    return SEVERITY.index(row.result.verdict), row.result.budget_ratio or 0


def ranked(reports: Sequence[tuple[str, Report]]) -> dict[str, list[Row]]:
    """By place, the worst result of each layer, worst first. A job with no `module` label is a layer of its own."""
    rows: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for source, report in reports:
        layer = report.labels.get("module") or report.name or source
        for result in report.results:
            rows[result.place + " (emulated)" * result.emulated][layer].append(Row(layer, report.op, result))
    worst = {place: [max(found, key=_badness) for found in layers.values()] for place, layers in rows.items()}
    return {place: sorted(found, key=_badness, reverse=True) for place, found in worst.items()}


def print_ranking(reports: Sequence[tuple[str, Report]]) -> None:
    out, figures = console(), ("error/budget", "abs. error")
    for place, rows in ranked(reports).items():
        judged = [row for row in rows if row.result.verdict != "skipped"]
        shown = [row for at, row in enumerate(judged) if at < _SHOWN or row.result.verdict in ("fail", "error")]
        lines = table("layer", "op", "tensor", "verdict", *figures, "cause", numeric=figures)
        for layer, op, r in shown:
            errors = figure(r.budget_ratio), figure(r.max_absolute_error)
            lines.add_row(*map(printable, (layer, op, r.tensor)), verdict_text(r.verdict), *errors, r.cause or "")
        if shown:
            out.print(lines)
        counts = Counter(row.result.verdict for row in rows)
        tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in reversed(SEVERITY) if counts[verdict])
        title = printable(f" {place}, {counted(len(rows), 'layer')}: {tally}")
        out.print(verdict_text(worst_of(counts)), title, sep="", soft_wrap=True)
        results = (r for _, report in reports for r in report.results if r.place == rows[0].result.place)
        for why, count in Counter(r.detail for r in results if r.verdict == "skipped").most_common(5):
            out.print(verdict_text("skipped"), printable(f"{counted(count, 'result')}: {why}"), soft_wrap=True)
        out.print()
