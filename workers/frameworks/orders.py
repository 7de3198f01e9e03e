"""Running a function and the orders above it on a library, and writing down what came of each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from crossplace.kernels.case import Tensor
from crossplace.kernels.graph import Array
from crossplace.kernels.program import DerivativeOrder
from crossplace.workers.frameworks.library import Function, Library, Values
from crossplace.workers.place import Outcome


def run_orders(
    library: Library,
    base: Function,
    tensors: Mapping[str, Tensor],
    derivatives: Sequence[DerivativeOrder],
    first: int = 0,
) -> Outcome:
    """`base` gives the results of order `first`, and `derivatives` are the orders above."""
    outcome, order = Outcome(), first
    try:
        values = {name: library.tensor(tensor) for name, tensor in tensors.items()}
        orders = library.run_orders(base, values, derivatives[: library.max_order])
        while (results := _next_order(library, orders)) is not None:
            outcome.tensors |= {name: library.result(value) for name, value in results.items() if value is not None}
            reported = {name for names in outcome.overwritten.values() for name in names}
            if spoilt := changed(tensors, {n: library.array(v) for n, v in values.items() if n not in reported}):
                outcome.overwritten[order] = spoilt
            order += 1
            if order > first + len(derivatives):
                return outcome
        raise NotImplementedError(f"this mode has no gradients above order {library.max_order}")
    except BaseException as error:
        reason = library.skip_reason(error)
        return outcome.skip(order, reason) if reason else outcome.fail_with(order, error)


def _next_order(library: Library, orders: Iterator[Values]) -> Values | None:
    with library.on_device():
        return next(orders, None)


def changed(before: Mapping[str, Tensor], after: Mapping[str, Array]) -> list[str]:
    def bits(array: Array) -> Array:
        return array if array.dtype.kind == "i" else array.view(f"u{array.itemsize}")  # JAX may narrow integers

    return [name for name, now in after.items() if not np.array_equal(bits(before[name].array()), bits(now))]
