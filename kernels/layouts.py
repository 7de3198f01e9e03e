"""The ways a tensor's elements can lie in memory."""

from __future__ import annotations

import numpy as np

from crossplace.kernels.graph import Array, Shape

LAYOUTS = ("contiguous", "transposed", "strided", "broadcast", "channels_last")


def first_long_axis(shape: Shape) -> int | None:
    return next((axis for axis, n in enumerate(shape) if n > 1), None)


def repeated(x: Array) -> Array:
    """Repeat x's first slice along its first axis longer than 1, so that it can be stored with stride 0."""
    axis = first_long_axis(x.shape)
    return x if axis is None or not x.size else np.broadcast_to(x.take([0], axis), x.shape)


def repeating_axes(x: Array) -> list[int]:
    bits = x.view(f"u{x.itemsize}")
    return [axis for axis, n in enumerate(x.shape) if n > 1 and bool((bits == bits.take([0], axis)).all())]


def storage(x: Array, layout: str) -> tuple[Array, tuple[int, ...]]:
    """Give a new flat buffer that holds x in this layout, and x's strides in it, in elements."""
    if layout == "strided" and x.ndim and x.size:
        # A kernel that ignores strides reads the gaps, so they hold something that shows.
        buffer = np.full((*x.shape, 2), 0 if x.dtype.kind == "i" else np.nan, x.dtype)
        view = buffer[..., 0]
        view[...] = x
    elif layout == "broadcast" and x.size:
        axes = repeating_axes(x)
        buffer = np.array(x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))], order="C")
        view = np.broadcast_to(buffer, x.shape)
    else:
        order = list(range(x.ndim))
        if layout == "transposed":
            order.reverse()
        elif layout == "channels_last" and x.ndim > 2:
            order.append(order.pop(1))
        buffer = np.array(x.transpose(order), order="C")
        view = buffer.transpose([order.index(axis) for axis in range(x.ndim)])
    return buffer.reshape(-1), tuple(stride // x.itemsize for stride in view.strides)


def lay_out(x: Array, layout: str) -> Array:
    """Make a writable copy of x in this layout."""
    buffer, strides = storage(x, layout)
    return np.ndarray(x.shape, x.dtype, buffer.view(np.uint8), strides=[stride * x.itemsize for stride in strides])
