"""Which gradients a case asks for. Kernels have a path for each subset, and the rare ones go untested."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

from crossplace.kernels.choices import Choices, Key
from crossplace.kernels.program import Program, TracedProgram, trace

FROZEN: Key = ("frozen", "inputs")
UNUSED: Key = ("unused", "results")
_ALL_SUBSETS_UP_TO = 4  # names
_SINGLED_OUT = 6


def subsets(names: Sequence[str], all_up_to: int = _ALL_SUBSETS_UP_TO) -> list[tuple[str, ...]]:
    """List the subsets that leave something. Of many names: one alone, all but one, halves and alternate ones."""
    if len(names) <= all_up_to:
        return [part for n in range(len(names)) for part in itertools.combinations(names, n)]
    single = list(dict.fromkeys(names[i * (len(names) - 1) // (_SINGLED_OUT - 1)] for i in range(_SINGLED_OUT)))
    half = len(names) // 2
    parts = [[], *([name] for name in single), names[:half], names[half:], names[::2], names[1::2]]
    parts += [[name for name in names if name != kept] for kept in single]
    return list(dict.fromkeys(map(tuple, parts)))


def order_needed(key: Key) -> int:
    """Give the order at which a choice of gradients shows all that it changes."""
    return 1 if key in (FROZEN, UNUSED) else int(key[1].rpartition(" ")[2]) + 1


def narrowed(c: Choices, program: Program, whole: TracedProgram) -> Program:
    """Choose the cotangents that are frozen, the gradients that are not asked for, and the results that go unused."""
    frozen, fetch = set(program.frozen), program.fetch
    for order, derivative in enumerate(whole.derivatives[1:], 1):
        if order == 1 and len(seeded := list(derivative.cotangents.values())) > 1:
            unused = c.choose(*UNUSED, subsets(seeded))
            fetch = tuple(name for name in whole.outputs if name not in unused) if unused else fetch
        if len(derivative.results) > 1:
            frozen.update(c.choose("unused", f"gradients of order {order}", subsets(list(derivative.results), 3)))
        if order < program.order:
            cotangents = tuple(derivative.cotangents)
            options = [*subsets(cotangents, 2), cotangents]
            frozen.update(c.choose("unused", f"gradients of the cotangents of order {order}", options))
    return dataclasses.replace(program, frozen=frozenset(frozen), fetch=fetch)


def no_grad_set(program: Program) -> list[str]:
    """List what is frozen as a job does, without the names that only a higher order has."""
    inputs = frozenset(name for name in program.frozen if "@" not in name)
    whole = trace(dataclasses.replace(program, frozen=inputs))
    return sorted(program.frozen & {*whole.arguments, *whole.results})
