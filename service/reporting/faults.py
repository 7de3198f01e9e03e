"""A sweep's findings as faults: one line each."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from crossplace.service.schemas.sweep import Finding


@dataclass(frozen=True)
class Fault:
    findings: list[Finding]

    @property
    def lead(self) -> Finding:
        """The one that most results gave, at the lowest order."""
        return min(self._worst, key=lambda finding: (finding.order, -finding.count))

    @property
    def _worst(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict == self.findings[0].verdict]

    @property
    def ops(self) -> list[str]:
        """Several only for a place that did not run at all."""
        return list(dict.fromkeys(finding.op for finding in self.findings))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(finding.dtype for finding in self._worst))

    @property
    def orders(self) -> list[int]:
        return sorted({finding.order for finding in self._worst})

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(finding.cause for finding in (self.lead, *self._worst) if finding.cause))

    @property
    def count(self) -> int:
        return sum(finding.count for finding in self.findings)


def faults(findings: Iterable[Finding]) -> list[Fault]:
    """In the order of `findings`, which is worst first."""
    found: dict[int, Fault] = {}
    for finding in findings:
        found.setdefault(finding.fault, Fault([])).findings.append(finding)
    return list(found.values())


def headline(fault: Fault) -> str:
    """Such as "softmax on mine, order 1, float32: x@grad: the sign is wrong, only when `axis` is 0"."""
    lead = fault.lead
    ops = lead.op if len(fault.ops) == 1 else f"{len(fault.ops)} ops"
    orders = f"order{'s' * (len(fault.orders) > 1)} {' '.join(map(str, fault.orders))}"
    if lead.verdict == "warn":
        what = ", ".join(fault.causes)
    elif lead.cause in ("wrong_value", "not_finite"):
        what = f"{lead.tensor} is wrong" + (f" ({lead.diagnosis})" if lead.diagnosis else "")
    else:
        what = lead.detail.partition("\n")[0][:300]
    trigger = lead.trigger if len(fault.causes) == 1 or lead.verdict != "warn" else ""
    where = f"{ops} on {lead.place}{' (emulated)' * lead.emulated}, {orders}, {' '.join(fault.dtypes)}"
    return f"{where}: {', '.join(filter(None, [what, trigger]))}"
