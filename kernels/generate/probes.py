"""Testing a trigger the other way. Shrinking shows that a case fails with it; these look for one that fails without."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from crossplace.kernels.case import Case
from crossplace.kernels.choices import RANK, Key, axis_key
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.case_spec import TracedCase
from crossplace.kernels.generate.shrinker import TINY, Exhausted, Shrinker
from crossplace.kernels.generate.triggers import Evidence, Sample

Fails = Callable[[TracedCase, Case], bool | None]  # None if the case was skipped, or went wrong in another way
_MOST_OPTIONS = 26
_MOST_NEIGHBOURS = 3  # other axes or tensors that a condition is moved to
_ADDING_UP = ("positive", "constant")  # on these values, an error that grows with a size shows soonest


def evidence_of(shrinker: Shrinker, others: Sequence[TracedCase], fails: Fails) -> Evidence:
    """`others` failed in the sweep. A condition that the allowance does not reach stays untested."""
    drawn, cut = shrinker.best.non_default, shrinker.cut.non_default
    rare = any(key[0] == "size" and 2 * cut.get(key, 1) <= n for key, n in drawn.items() if n)
    evidence = Evidence(Sample(shrinker.cut, shrinker.case), cut, shrinker.equal_sizes, rare)
    with suppress(Exhausted):
        _Prober(shrinker.best, evidence, others, fails).probe()
    return evidence


class _Prober:
    def __init__(self, base: TracedCase, evidence: Evidence, others: Sequence[TracedCase], fails: Fails) -> None:
        self._base, self._evidence, self._fails = base, evidence, fails
        self._others = [other for other in others if other.spec.decisions != base.spec.decisions][:2]
        self._made = base.spec.decisions

    def probe(self) -> None:
        evidence = self._evidence
        evidence.tested.update(evidence.equal_sizes)
        for key, value in evidence.conditions.items():
            if key[0] == "attr":
                self._attribute(key)
            elif key[0] not in ("size", "count"):
                self._options(key)
            elif value == self._made[key]:
                self._size(key, value)
            else:  # It was cut, so other values would need another size.
                continue
            evidence.tested.add(key)
        for key in (key for key in self._made if key[0] == "attr" and key not in evidence.conditions):
            self._attribute(key)

    def _passes(self, changes: Mapping[Key, Any], start: TracedCase | None = None, *, seed: int = 0) -> bool:
        """A case that fails instead is kept as evidence."""
        spec = (start or self._base).spec
        try:
            traced_case = TracedCase(spec.but(changes, seed=spec.seed + seed, order=self._base.spec.order))
            if any(traced_case.spec.decisions.get(key, value) != value for key, value in changes.items()):
                return False
            case = traced_case.case()
        except Refused:
            return False
        if failed := self._fails(traced_case, case):
            self._evidence.failing.append(Sample(traced_case))
        return failed is False

    def _always_passes(self, changes: Mapping[Key, Any]) -> bool:
        return all(self._passes(changes, seed=seed) for seed in range(3 if self._base.work <= TINY else 1))

    def _attribute(self, key: Key) -> None:
        """In a tiny case an attribute may hide the fault by chance, as a causal mask does with one query."""
        sizes = {other: n for other, n in self._made.items() if other[0] == "size"}
        longest = max([3, *sizes.values()])
        roomier = [{other: max(n, 3) for other, n in sizes.items() if n}]
        roomier += [{other: longest} for other, n in sizes.items() if 0 < n < longest <= 1100][:_MOST_NEIGHBOURS]
        for option in self._base.choices[key].options[:_MOST_OPTIONS]:
            if option == self._made[key] or not self._always_passes({key: option}):
                continue
            before = len(self._evidence.failing)
            trials = [*((more, self._base) for more in roomier), *(({}, other) for other in self._others)]
            for more, start in trials:
                self._passes(more | {key: option}, start)
                if len(self._evidence.failing) > before:
                    break
            else:
                self._evidence.passing[key].append(option)

    def _options(self, key: Key) -> None:
        value, choice = self._made[key], self._base.choices[key]
        for option in (option for option in choice.options[1:_MOST_OPTIONS] if option != value):
            self._passes({key: option})
        if key[0] in ("values", "layout"):
            for other in self._neighbours(key):
                self._passes({key: choice.plainest, other: value})

    def _neighbours(self, key: Key) -> list[Key]:
        plain = (other for other in self._made if other[0] == key[0] and other not in self._base.non_default)
        return list(plain)[:_MOST_NEIGHBOURS]

    def _size(self, key: Key, n: int) -> None:
        if n:
            for larger in dict.fromkeys(m for m in (n + 1, 2 * n, 2 * n - 1, 2 * (n - 1), 3 * (n - 1)) if m > n):
                if self._always_passes({key: larger}):
                    self._evidence.passing[key].append(larger)
                elif larger == n + 1 and n > 3 and (n - 1) % 4:  # No tile ends here.
                    break
        if key[0] == "size":
            for changes in self._elsewhere(key, n):
                self._passes(changes)

    def _elsewhere(self, key: Key, n: int) -> Iterator[dict[Key, Any]]:
        """Move the length to other axes, and take a shorter one with other values."""
        plainest = self._base.choices[key].plainest
        yield from ({key: plainest, other: n} for other in self._neighbours(key))
        if key == axis_key(1) and self._made.get(RANK) == 1:
            yield {RANK: 2, key: 1, axis_key(2): n}
            yield from [{RANK: 2, key: math.ceil(n / 2), axis_key(2): 2}] * (n > 2)
        plain = [other for other in self._made if other[0] == "values" and other not in self._base.non_default]
        for family in _ADDING_UP if n > 3 else ():
            yield {key: n - 1} | {other: family for other in plain if family in self._base.choices[other].options}
