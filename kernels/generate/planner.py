"""Which cases a sweep runs: every option of every choice, every pair of attributes, and the sizes at tile edges."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from crossplace.kernels.choices import Choice, Choices, Key, axis_key
from crossplace.kernels.declare import Op
from crossplace.kernels.dtypes import DType
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.case_spec import CaseSpec, TracedCase, outline
from crossplace.kernels.generate.targets import CoverageTarget, coverage_targets

_STRUCTURE = ("rank", "attr", "relation", "indices")
# How often a choice that the target does not force leaves its plainest option.
_BACKGROUNDS: dict[str, Mapping[str, float]] = {
    "plain": {"indices": 1},
    "varied": {"attr": 1, "relation": 0.7, "indices": 1},
    "extreme": {"attr": 1, "relation": 0.7, "indices": 1, "values": 0.3, "layout": 0.25, "frozen": 0.2},
}
_TRIES = 160


@dataclass(frozen=True)
class Effort:
    rounds: int  # of the whole plan, each with other seeds
    work: float  # for one case, as a multiple of what its target allows
    nodes: int  # if the highest order has k times as many primitives, every k-th case runs at it


EFFORTS = {"quick": Effort(1, 0.5, 10**6), "normal": Effort(1, 1, 80), "deep": Effort(4, 4, 10**6)}


class Planner:
    def __init__(
        self, op: Op, dtype: str, order: int, attributes: Collection[str] | None, effort: str, seed: int
    ) -> None:
        """Attributes outside `attributes` keep their defaults. Raises Refused if the op has no valid case."""
        self._blank, self._attributes, self._effort = CaseSpec(op, DType(dtype), order), attributes, effort
        self._random = random.Random(f"{seed}:{op.name}")  # dtypes share their shapes, and so their traces
        self._options: dict[Key, dict[Any, None]] = {}
        self._offered: dict[tuple[Key, Key], None] = {}
        for _ in range(150):
            self._note(self._outline({}, "extreme", self._blank).offered)
        usual = self._usual()
        self._note(usual.choices)
        first = len(TracedCase(usual.spec.but(order=min(order, 1))).traced.nodes)
        self._growth = [len(TracedCase(usual.spec.but(order=k)).traced.nodes) / first for k in range(order + 1)]
        self._stride = math.ceil(len(usual.traced.nodes) / EFFORTS[effort].nodes)
        self._covered: set[tuple[tuple[Key, Any], ...]] = set()

    def traced_cases(self) -> Iterator[TracedCase]:
        # An opaque op's gradients are found by differences, in hundreds of runs each.
        costly = self._blank.op.opaque is not None
        for _ in range(EFFORTS[self._effort].rounds):
            self._covered.clear()
            options = {key: list(found) for key, found in self._options.items()}
            wanted = coverage_targets(options, list(self._offered), self._effort == "quick" or costly, self._random)
            for number, target in enumerate(wanted):
                if target.unless_covered and tuple(sorted(target.forced.items(), key=_by_key)) in self._covered:
                    continue
                order = (
                    self._blank.order if target.every_order or number % self._stride == 0 else min(self._blank.order, 1)
                )
                if traced_case := self._draw(target, order):
                    made = sorted((i for i in traced_case.spec.decisions.items() if i[0][0] in _STRUCTURE), key=_by_key)
                    self._covered.update(itertools.combinations(made, 2))
                    yield traced_case
                    if target.again:
                        yield TracedCase(traced_case.spec.but(seed=traced_case.spec.seed + 1, twice=True))

    def _usual(self) -> TracedCase:
        for attempt in range(_TRIES):
            decisions = self._outline({}, "varied" if attempt else "plain", self._blank).decisions
            try:
                return TracedCase(self._blank.but(decisions))
            except Refused as refusal:
                last = refusal
        raise last

    def _note(self, choices: Mapping[Key, Choice]) -> None:
        free = {key: choice for key, choice in choices.items() if self._free(choice)}
        for key, choice in free.items():
            offered = (choice.options[0], choice.options[-1]) if choice.kind == "size" else choice.options
            self._options.setdefault(key, {}).update(dict.fromkeys(offered))
        self._offered.update(dict.fromkeys(itertools.combinations(sorted(free), 2)))

    def _free(self, choice: Choice) -> bool:
        return choice.kind != "attr" or self._attributes is None or choice.name in self._attributes

    def _decide(self, background: str, choice: Choice) -> Any:
        if choice.kind == "size":
            return 2
        if choice.kind == "rank":  # one axis hides faults of rows and of layout
            several = [rank for rank in choice.options if rank > 1 + (background == "plain" and self._coin(0.5))]
            wanted = several and (background == "plain" or self._coin(0.6))
            return self._random.choice(several if wanted else choice.options)
        if self._free(choice) and self._coin(_BACKGROUNDS[background].get(choice.kind, 0)):
            return self._random.choice(choice.options)
        return choice.plainest

    def _coin(self, chance: float) -> bool:
        return self._random.random() < chance

    def _outline(self, forced: Mapping[Key, Any], background: str, spec: CaseSpec) -> Choices:
        return outline(spec.but(forced), partial(self._decide, background))

    def _structure(self, target: CoverageTarget, spec: CaseSpec) -> dict[Key, Any] | None:
        """Make the other choices so that all of the target's are available."""
        needed = [(key, value) for key, value in target.forced.items() if "@" not in key[1]]
        for attempt in range(_TRIES // 8 if target.unless_covered else _TRIES):  # many pairs cannot meet
            background = "varied" if target.background == "plain" and attempt > 3 else target.background
            made = self._outline({**target.preferred, **target.forced}, background, spec).decisions
            if all(key in made and made[key] == value for key, value in needed):
                return made
        return None

    def _draw(self, target: CoverageTarget, order: int) -> TracedCase | None:
        spec = self._blank.but(seed=self._random.getrandbits(32), order=order)
        decisions = self._structure(target, spec)
        if decisions is None:
            return None
        spare = [
            key for key in decisions if key[0] == "size" and key not in target.forced and key not in target.preferred
        ]
        top = max(3, round(1.6 * target.elements ** (1 / max(len(spare), 1))))
        for key in spare:
            decisions[key] = 1 if target.background == "extreme" and self._coin(0.15) else self._random.randint(2, top)
        try:
            return self._fitted(spec.but({**target.preferred, **target.forced, **decisions}), spare, target)
        except Refused:
            return None

    def _fitted(self, spec: CaseSpec, spare: list[Key], target: CoverageTarget) -> TracedCase | None:
        """Fit the target's limit on work: lower the other sizes down to 2, then the order, then the sizes again."""
        allowed, background = target.work * EFFORTS[self._effort].work, partial(self._decide, target.background)
        self._random.shuffle(spare)
        spare.sort(key=lambda key: key == axis_key(1))
        if max((n for key, n in spec.decisions.items() if key[0] == "size"), default=0) < 1000:
            traced_case = TracedCase(spec, background)
            if traced_case.work <= allowed:
                return traced_case
        while True:
            low = TracedCase(spec.but(order=min(spec.order, 1)))
            large = [key for key in spare if spec.decisions[key] > 2]
            if large and low.work * self._growth[spec.order] > allowed:
                spec = spec.but({key: max(2, spec.decisions[key] * 2 // 3) for key in large})
            elif low.work > allowed and (long := [key for key in spare if spec.decisions[key] > 1]):
                spec = spec.but({long[0]: 1})
            elif low.work > 8 * allowed:
                return None
            else:
                fitting = [k for k in range(spec.order + 1) if k <= 1 or low.work * self._growth[k] <= allowed]
                return TracedCase(spec.but(order=fitting[-1]), background)


def _by_key(item: tuple[Key, Any]) -> Key:
    return item[0]
