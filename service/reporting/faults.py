"""A sweep's findings as faults: one line each."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from crossplace.service.reporting.text import got_and_want, overall, reason
from crossplace.service.schemas.sweep import Finding


@dataclass(frozen=True)
class Fault:
    findings: list[Finding]

    @property
    def primary(self) -> Finding:
        """The finding that represents the fault: at the lowest order, the one that most results gave."""
        return min(self._worst, key=lambda finding: (finding.order, -finding.count))

    @property
    def _worst(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == self.findings[0].verdict]

    @property
    def ops(self) -> list[str]:
        """There are several only for a place that did not run at all."""
        return list(dict.fromkeys(finding.op for finding in self.findings))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(finding.dtype for finding in self._worst))

    @property
    def orders(self) -> list[int]:
        return sorted({finding.order for finding in self._worst})

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(finding.cause for finding in (self.primary, *self._worst) if finding.cause))

    @property
    def count(self) -> int:
        return sum(finding.count for finding in self.findings)


def faults(findings: Iterable[Finding]) -> list[Fault]:
    """Group findings into faults. They keep the order of `findings`, which is worst first."""
    found: dict[int, Fault] = {}
    for finding in findings:
        found.setdefault(finding.fault, Fault([])).findings.append(finding)
    return list(found.values())


def headline(fault: Fault) -> str:
    """Give a line such as "softmax on mine, order 1, float32: x@grad is wrong, only when `axis` is 0"."""
    primary = fault.primary
    ops = primary.op if len(fault.ops) == 1 else f"{len(fault.ops)} ops"
    orders = f"order{'s' * (len(fault.orders) > 1)} {' '.join(map(str, fault.orders))}"
    if primary.verdict == "warn":
        what = ", ".join(fault.causes)
    elif primary.cause in ("wrong_value", "not_finite"):
        what = f"{primary.tensor} is wrong" + (f" ({primary.diagnosis})" if primary.diagnosis else "")
    else:
        what = primary.detail.partition("\n")[0][:300]
    trigger = primary.trigger if len(fault.causes) == 1 or primary.verdict != "warn" else ""
    where = f"{ops} on {primary.place}{' (emulated)' * primary.emulated}, {orders}, {' '.join(fault.dtypes)}"
    return "; ".join(filter(None, [f"{where}: {', '.join(filter(None, [what, trigger]))}", advice(primary)]))


def advice(finding: Finding) -> str:
    if finding.follows is None:
        return ""
    kernel = f"order {finding.follows}" if finding.follows else "the forward result (order 0)"
    return f"{kernel} is already off in most of these cases, so look at it first"


def smallest_case(finding: Finding) -> str:
    """Give the smallest case, with what its worst element is and should be."""
    worst = got_and_want(finding)
    return f"{finding.smallest}; {finding.tensor} {worst}" if worst else finding.smallest


def in_full(finding: Finding) -> str:
    """Describe one finding, for a report that lists each."""
    what = ", ".join(filter(None, [f"{finding.tensor}: {reason(finding)}".removeprefix(": "), finding.trigger]))
    smallest = finding.smallest and f"smallest case: {smallest_case(finding)}"
    return "; ".join(filter(None, [what, advice(finding), smallest, overall(finding)]))
