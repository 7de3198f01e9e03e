"""What several families share: attribute types, shape checks and the plainest case declarations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeAlias

from annotated_types import Ge, Le, Len

from crossplace.kernels.choices import Choices
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array, Shape
from crossplace.kernels.primitives.annotations import either
from crossplace.kernels.values import WITH_NAN

Count: TypeAlias = Annotated[int, Ge(1), Le(2**20)]
Amount: TypeAlias = Annotated[int, Ge(0), Le(2**20)]
NotNegative: TypeAlias = Annotated[float, Ge(0)]
Integers: TypeAlias = Annotated[tuple[int, ...], Len(0, 32)]
Axes: TypeAlias = int | Annotated[tuple[int, ...], Len(1, 32)] | None
Pair: TypeAlias = Annotated[tuple[Count, ...], Len(2, 2)]
Paddings: TypeAlias = Annotated[tuple[Amount, ...], Len(2, 4)]
ChannelOrder: TypeAlias = Literal["NCHW", "NHWC"]


def expect_shape(slot: str, x: Array, *allowed: Shape) -> None:
    if x.shape not in allowed:
        wanted = " or ".join(dict.fromkeys(str(list(shape)) for shape in allowed))
        raise Refused(f"inputs.{slot}", f"has shape {list(x.shape)}, but the other inputs call for {wanted}")


def expect_rank(slot: str, x: Array, least: int, most: int | None = None) -> None:
    if x.ndim < least or (most is not None and x.ndim > most):
        wanted = f"{least}" if least == most else f"at least {least}"
        raise Refused(f"inputs.{slot}", f"has shape {list(x.shape)}, but needs {wanted} axes")


def divide_evenly(attribute: str, parts: int, size: int, what: str) -> int:
    if size % parts:
        raise Refused(f"attrs.{attribute}", f"{parts} does not divide the {size} {what}")
    return size // parts


def unary(
    families: Sequence[str] = WITH_NAN, into: Callable[[Array], Array] | None = None
) -> Callable[[Choices], None]:
    return lambda c: c.floats("x", c.shape(), families, into)


def same_shapes(c: Choices) -> None:
    shape = c.shape()
    c.floats("x", shape, WITH_NAN)
    c.floats("y", shape)


def moving_average(old: Array, new: Array, decay: float) -> Array:
    """Kernels also write it as an interpolation, which rounds beside `old` even when none of that is kept."""
    return either(decay * old + (1 - decay) * new, old + (1 - decay) * (new - old))
