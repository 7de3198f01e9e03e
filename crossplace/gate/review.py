"""A run's findings beside the known ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from crossplace.gate.checks import Check, CheckProblem
from crossplace.gate.extent import Extent
from crossplace.gate.known import UNEXPLAINED, Known, KnownFinding, KnownKey
from crossplace.service.reporting.cells import BAD, grouped
from crossplace.service.reporting.text import counted
from crossplace.service.schemas.report import Verdict, worst_of


@dataclass
class Review:
    checks: Sequence[Check]
    known: Known = field(default_factory=dict)
    strict: bool = False
    refusals: Sequence[tuple[str, str]] = ()  # the jobs that could not run, and why
    place_warnings: Mapping[str, str] = field(default_factory=dict)  # for a place whose checks do not carry its own
    finished: bool = True

    @property
    def warnings(self) -> list[tuple[str, str]]:
        """What is amiss with a place as a whole, such as a misspelt kernel. None of it can be accepted."""
        by_place = {check.where.place: check.warnings for check in self.checks if check.warnings}
        texts = (by_place | dict(self.place_warnings)).items()
        return [(place, sentence) for place, text in texts for sentence in text.split("; ") if sentence]

    def reason_for(self, check: Check, problem: CheckProblem) -> str | None:
        """Give the reason for which a problem is accepted, or None if it is not."""
        entries = self._entries_for(check, problem)
        return next((entry.reason for entry in entries if not entry.excess(problem.extent, check.where.order)), None)

    def _entries_for(self, check: Check, problem: CheckProblem) -> list[KnownFinding]:
        return [self.known[key] for key in _keys(check, problem) if key in self.known]

    def _explained(self, check: Check, problem: CheckProblem) -> CheckProblem:
        entries = self._entries_for(check, problem)
        why = entries[0].excess(problem.extent, check.where.order) if entries else None
        return replace(problem, text=f"{problem.text} (not the known finding: {why})") if why else problem

    def new_in(self, check: Check) -> list[CheckProblem]:
        """The problems that fail the run."""
        serious = (problem for problem in check.problems if self.strict or problem.verdict != "warn")
        return [self._explained(check, problem) for problem in serious if self.reason_for(check, problem) is None]

    @property
    def new(self) -> list[tuple[Check, CheckProblem]]:
        return [(check, problem) for check in self.checks for problem in self.new_in(check)]

    @property
    def accepted(self) -> list[tuple[Check, CheckProblem, str]]:
        found = ((check, problem) for check in self.checks for problem in check.problems)
        return [(check, problem, why) for check, problem in found if (why := self.reason_for(check, problem))]

    @property
    def gone(self) -> list[KnownKey]:
        """Known findings that did not show where they were looked for. An error may hide them, and so may a skip."""
        if not self.finished:
            return []
        looked: dict[bool, set[object]] = {True: set(), False: set()}
        for check in self.checks:
            where = KnownKey.of(check.where, "", None).where
            looked[check.verdict not in ("skipped", "error")] |= {where, where._replace(job=None)}
        shown = {key for check in self.checks for problem in check.problems for key in _keys(check, problem)}
        shown |= {_skip_key(check) for check in self.checks if check.untested}
        clear = looked[True] - looked[False]
        return [key for key in self.known if key.where in clear and key not in shown]

    @property
    def verdict(self) -> Verdict:
        """The verdict of the run, with accepted findings left out."""
        judged = (c for c in self.checks if c.verdict != "skipped" or (c.untested and c.untested.in_part))
        found: list[Verdict] = ["pass" for _ in judged]
        if self.warnings and (found or self.strict):
            found.append("warn")
        worst = worst_of(found + [p.verdict for c in self.checks for p in c.problems if not self.reason_for(c, p)])
        failed = worst in ("fail", "error") or (worst == "warn" and self.strict)
        return "skipped" if self.untested and not failed else worst

    @property
    def untested(self) -> list[str]:
        """What keeps a sweep from passing, however many ops have passed."""
        ops = grouped(self.checks, lambda check: (check.where.op, check.place)).items()
        found = [
            f"{op} on {place} did not pass: {alike[0].untested.reason}"
            for (op, place), alike in ops
            if alike[0].untested and not (alike[0].untested.in_part and self._accepts_skips(alike))
        ]
        return found + self.hidden

    def _accepts_skips(self, of_one_op: Sequence[Check]) -> bool:
        skipped = [check for check in of_one_op if check.verdict == "skipped"] or of_one_op
        return all(_skip_key(check) in self.known for check in skipped)

    @property
    def hidden(self) -> list[str]:
        """Known faults whose cases a sweep now skips. An absent place hides none, and an error speaks for itself."""
        present = {check.where.place for check in self.checks if check.verdict != "skipped"}
        erring = {(check.where.op, check.where.place) for check in self.checks if check.verdict == "error"}
        skipped = {
            _skip_key(check).where: check.detail
            for check in self.checks
            if check.swept and check.verdict == "skipped" and self.finished
            if check.where.place in present and (check.where.op, check.where.place) not in erring
        }
        return [
            f"no longer tested: {in_words(key)}: {skipped[key.where]}. If that is meant, delete its entry"
            for key in self.known
            if key.where in skipped and key.verdict in BAD
        ]

    @property
    def counts(self) -> Counter[Verdict]:
        return Counter(check.verdict for check in self.checks)

    def updated(self) -> Known:
        """Add the new findings and drop those that are gone. Reasons that a person wrote are kept."""
        gone = set(self.gone)
        known = {key: entry for key, entry in self.known.items() if key not in gone}
        for check, problem, _ in self.accepted:  # a fault that has shrunk must not grow back unseen
            for key in _keys(check, problem):
                if key in known and problem.extent and problem.extent.run == "sweep":
                    known[key] = _with_extent(known[key], problem.extent)
        first: dict[tuple[object, ...], str] = {}  # the dtypes and orders of one fault share its reason
        for check, problem in self.new:
            for key in _keys(check, problem)[:1]:
                fault = key.where.op, key.where.place, key.where.job, key.cause
                reason = first.setdefault(fault, UNEXPLAINED + problem.text.splitlines()[0][:300])
                entry = known.get(key, KnownFinding(reason))
                if entry.reason.startswith(UNEXPLAINED):
                    entry = entry._replace(reason=reason)
                known[key] = _with_extent(entry, problem.extent)
        return known

    def lines(self) -> Iterator[str]:
        for check, problem in self.new:
            yield f"new {problem.verdict}: {check}: {problem.text}"
        for key in self.gone:
            yield f"no longer shows: {in_words(key)}: {self.known[key].reason}"
        yield from self.hidden
        yield self.tally()

    def tally(self) -> str:
        return (
            f"{counted(len(self.new), 'new finding')}, {len(self.accepted):,} known, {len(self.gone):,} no longer shown"
        )


def _with_extent(entry: KnownFinding, now: Extent | None) -> KnownFinding:
    """A sweep's extent replaces the last sweep's. Jobs that share a name each keep their own."""
    if now is None or entry.varies:
        return entry
    kept = [old for old in entry.seen if old.run != now.run or (now.run == "job" and now.excess(old))]
    return entry._replace(seen=(*kept, now))


def in_words(key: KnownKey) -> str:
    return f"{Check(key.where, False, 'pass')}, {key.verdict} ({key.cause})"


def _skip_key(check: Check) -> KnownKey:
    return KnownKey.of(check.where, "skipped", None)


def _keys(check: Check, problem: CheckProblem) -> list[KnownKey]:
    """An entry that names no job holds for every job."""
    places = [check.where, check.where._replace(job=None)] if problem.ran else []
    return [KnownKey.of(where, problem.verdict, problem.cause) for where in places]
