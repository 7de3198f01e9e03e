"""What a place needs of a tensor library."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from crossplace.kernels.case import Tensor
from crossplace.kernels.dtypes import FLOATS, INTEGERS
from crossplace.kernels.graph import Array
from crossplace.kernels.program import DerivativeOrder, Grad

Native: TypeAlias = Any  # the library's own tensor
Values: TypeAlias = dict[str, Native]
Function: TypeAlias = Callable[[Values], Values]


class Library(ABC):
    ran: dict[str, str]
    dtypes: tuple[str, ...] = FLOATS + INTEGERS
    max_order = 3
    compiles = False  # each new shape costs a compilation

    @abstractmethod
    def tensor(self, tensor: Tensor) -> Native:
        """Copy a tensor to the device, in its layout if the library has strides."""

    @abstractmethod
    def array(self, tensor: Native) -> Array:
        """Copy a tensor to the host."""

    def run_orders(self, base: Function, values: Values, derivatives: Sequence[DerivativeOrder]) -> Iterator[Values]:
        """Yield the results of `base`, then those of each order above it. A gradient that is left out is None."""
        yield base(values)
        raise NotImplementedError("this library has no autograd")

    def skip_reason(self, error: BaseException) -> str | None:
        """Give a reason to skip, if the error only says that there is no kernel for the case."""
        return first_line(error) if isinstance(error, NotImplementedError) else None


class Framework(Library):
    """A library with ops and autograd of its own, which can run programs."""

    @abstractmethod
    def constant(self, tensor: Native) -> Native:
        """Give the same values with no gradient flowing through them."""

    @abstractmethod
    def differentiate(self, step: Grad, values: Values, replay: Function) -> list[Native]:
        """Run a program's `grad` node. `replay` computes `step.of` again, with these amounts added to `step.wrt`."""

    def watched(self, tensor: Native, *, is_input: bool) -> Native:
        """Prepare a tensor that a later `grad` node will name in `wrt`."""
        return tensor

    def compiled(self, function: Function) -> Function:
        return function


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300] or "not implemented"


def differentiated(derivatives: Sequence[DerivativeOrder]) -> set[str]:
    return {name for derivative in derivatives for name in derivative.wrt.values()}
