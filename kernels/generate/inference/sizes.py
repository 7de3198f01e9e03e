"""Which of an example's sizes may change, and which must change together. The formula is traced to find out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from crossplace.kernels.choices import LONGEST_AXIS
from crossplace.kernels.declare import Attrs
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.inference.example import Example
from crossplace.kernels.graph import Shape

_PRIMES = (7, 11, 13, 17, 19, 23, 29, 31)
_MOST_TIED = 3
_FURTHEST = 600  # the longest axis on which a formula is computed to learn from it
_MOST_STEPS = 3000  # that a Python loop over an axis may add to the graph
_LARGEST_PROBE = 4096  # beyond the example's own size; a formula may build a mask of its square


@dataclass(frozen=True)
class Tie:
    """A number that a sweep may vary. It multiplies each of its sizes, or is added to each."""

    members: tuple[int, ...]  # sizes, each known by its value in the example
    multiplies: bool
    usual: int
    least: int = 1
    most: int = LONGEST_AXIS


class Sizes:
    """Sizes that are equal in the example stay equal, and 1 stays 1. One that nothing lets change stays as it is."""

    def __init__(self, example: Example, least: Mapping[int, int]) -> None:
        """`least` is the smallest that some sizes may be, whatever the formula takes."""
        self._example = example
        self._axes: dict[int, str] = {}
        for name, shape in example.shapes.items():
            for axis, n in enumerate(shape):
                if n > 1:
                    self._axes.setdefault(n, f"axis {axis} of {name}")
        self._rest = {n: n for n in self._axes}  # what is left of each size once its ties are taken out
        self._primes = [p for p in _PRIMES if all(n % p for n in self._axes)] or list(_PRIMES)
        self.ties: list[Tie] = []
        for count in range(1, _MOST_TIED + 1):
            for members in itertools.combinations(self._axes, count):
                if set(members) - {n for tie in self.ties for n in tie.members}:
                    self._try_tie(members)
        self._floors: list[tuple[int, int, int]] = []  # a size is at least a multiple of another: it, which, how many
        self._find_floors()
        self._find_least(least)
        self.ties = [replace(tie, most=self._most(tie)) for tie in self.ties]

    def sizes(self, values: Sequence[int]) -> dict[int, int]:
        """Give each size, from a value for each tie."""
        sizes = dict(self._rest)
        for tie, value in zip(self.ties, values):
            for n in tie.members:
                sizes[n] = sizes[n] * value if tie.multiplies else sizes[n] + value
        for n, other, times in self._floors:
            sizes[n] = max(sizes[n], times * sizes[other])
        return sizes

    def shapes(self, sizes: Mapping[int, int]) -> dict[str, Shape]:
        return {name: tuple(sizes.get(n, n) for n in shape) for name, shape in self._example.shapes.items()}

    def name_of(self, tie: Tie) -> str:
        """Name a tie by a size that it alone sets, as in "axis 1 of x / 2"."""
        n = min(tie.members, key=lambda n: (sum(n in other.members for other in self.ties), self._rest[n]))
        others = [other for other in self.ties if other is not tie and n in other.members]
        parts = [self._axes[min(set(other.members) - {n}, default=n)] for other in others]
        parts += [str(self._rest[n])] if self._rest[n] != int(tie.multiplies) else []
        return (" / " if tie.multiplies else " - ").join([self._axes[n], *parts])

    def fitted_to(self, name: str, value: object) -> Fit | None:
        """Find what an attribute's value asks of the sizes, as a number of groups does. None if nothing will do."""
        usual = [tie.usual for tie in self.ties]
        awkward = [max(p, tie.least) for tie, p in zip(self.ties, itertools.cycle(self._primes))]
        trials = [usual, awkward] if self._takes(self.sizes(awkward)) else [usual]
        for fit in self._fits(name, value):
            if all(self._takes(fit.sizes(self, values), {name: value}) for values in trials):
                return fit
        return None

    def _fits(self, name: str, value: object) -> Iterator[Fit]:
        yield Fit()
        if type(value) is int and value > 0:
            default, tied = self._example.attrs[name], {n for tie in self.ties for n in tie.members}
            for equal in [(), *([((default, value),)] if default in set(self._axes) - tied else [])]:
                yield Fit(equal=equal)
                yield from (Fit(((position, value),), equal) for position in range(len(self.ties)))
            if type(default) is int and default > 0:  # as the size of a group sets the axes that are cut into groups
                fitting = [n for n, rest in self._rest.items() if rest > 1 and rest * value % default == 0]
                subsets = (
                    part for count in range(1, _MOST_TIED + 1) for part in itertools.combinations(fitting, count)
                )
                yield from (Fit(scaled=tuple((n, value, default) for n in part)) for part in subsets)

    def _takes(self, sizes: Mapping[int, int], attrs: Attrs | None = None) -> bool:
        affordable = all(size <= n + _LARGEST_PROBE for n, size in sizes.items())
        return affordable and self._example.takes(self.shapes(sizes), attrs)

    def _try_tie(self, members: tuple[int, ...]) -> None:
        """Nothing is tried at 1, which broadcasts against any size."""
        kinds = {tie.multiplies for tie in self.ties if set(tie.members) & set(members)}
        rests = [self._rest[n] for n in members]
        if True not in kinds and min(rests) and all(self._takes({n: n + more for n in members}) for more in (1, 2)):
            self.ties.append(Tie(members, False, min(rests)))
            self._rest |= {n: self._rest[n] - min(rests) for n in members}
        elif False not in kinds:
            common = math.gcd(*rests)
            for divisor in (d for d in range(common, 0, -1) if common % d == 0):
                if all(self._takes({n: n // divisor * p for n in members}) for p in self._primes[:2]):
                    self.ties.append(Tie(members, True, divisor))
                    self._rest |= {n: self._rest[n] // divisor for n in members}
                    return

    def _find_floors(self) -> None:
        """One size may have to hold another, as a signal holds its filter. It then grows when the other does."""
        free = [tie.members[0] for tie in self.ties if len(tie.members) == 1 and not tie.multiplies]
        for tie in self.ties:
            far = self.sizes([each.usual + max(self._axes) * (each is tie) for each in self.ties])
            if max(far.values()) > _FURTHEST or self._example.computes(self.shapes(far)):
                continue
            for times, n, other in itertools.product((1, 2, 3, 4), free, tie.members):
                if (
                    n != other
                    and n >= times * other
                    and self._example.computes(self.shapes(far | {n: times * far[other]}))
                ):
                    self._floors.append((n, other, times))
                    break

    def _most(self, tie: Tie) -> int:
        """A formula that loops over an axis has steps for each element of it."""
        longer = self.sizes([other.usual * (2 if other is tie else 1) for other in self.ties])
        try:
            added = len(self._example.trace(self.shapes(longer)).nodes) - len(self._example.forward.nodes)
        except Refused:
            return LONGEST_AXIS
        return max(_MOST_STEPS * tie.usual // added, tie.usual) if added >= max(tie.usual, 2) else LONGEST_AXIS

    def _find_least(self, least: Mapping[int, int]) -> None:
        """Small sizes go down first: a signal can be as short as its filter has become."""
        values = [tie.usual for tie in self.ties]
        for position in sorted(range(len(values)), key=values.__getitem__):
            for value in range(1, min(values[position], 130)):
                sizes = self.sizes([*values[:position], value, *values[position + 1 :]])
                if all(sizes.get(n, n) >= floor for n, floor in least.items()) and self._takes(sizes):
                    values[position] = value
                    break
        self.ties = [replace(tie, least=value) for tie, value in zip(self.ties, values)]


@dataclass(frozen=True)
class Fit:
    """What attributes ask of the sizes."""

    factors: tuple[tuple[int, int], ...] = ()  # the position of a tie, and what it must be a multiple of
    equal: tuple[tuple[int, int], ...] = ()  # a size, and the value that it must have
    scaled: tuple[tuple[int, int, int], ...] = ()  # a size, and the fraction that it is multiplied by

    def __add__(self, other: Fit) -> Fit:
        return Fit(self.factors + other.factors, self.equal + other.equal, self.scaled + other.scaled)

    def sizes(self, model: Sizes, values: Sequence[int]) -> dict[int, int]:
        scaled = list(values)
        for position, factor in self.factors:
            scaled[position] *= factor
        sizes = model.sizes(scaled)
        for n, numerator, denominator in self.scaled:
            sizes[n] = sizes[n] * numerator // denominator
        return sizes | dict(self.equal)
