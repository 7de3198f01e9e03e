"""Losses, one for each element or row."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from crossplace.kernels.choices import Choices
from crossplace.kernels.declare import Fixed, Index, op
from crossplace.kernels.errors import Refused
from crossplace.kernels.graph import Array
from crossplace.kernels.ops._common import NotNegative, expect_shape, same_shapes
from crossplace.kernels.ops.softmaxes import log_softmax
from crossplace.kernels.primitives.annotations import custom_vjp, require
from crossplace.kernels.primitives.elementwise import sigmoid, softplus
from crossplace.kernels.primitives.indexing import take
from crossplace.kernels.primitives.shapes import axis_of
from crossplace.kernels.summation import reduced
from crossplace.kernels.values import LOGITS, WITH_NAN


def _of_difference(loss: Array, x: Array, y: Array, slope: Callable[[Array], Array]) -> Array:
    """Real kernels compute each input's gradient on its own, so higher orders subtract products, not their factors."""
    x, y = np.broadcast_to(x, loss.shape), np.broadcast_to(y, loss.shape)
    of_x = custom_vjp(loss, x, lambda g: g * slope(x - y))
    return of_x + custom_vjp(np.zeros_like(loss), y, lambda g: g * slope(y - x))


@op(renames={"input": "x", "label": "y"}, cases=same_shapes)
def square_error_cost(x: Array, y: Array) -> Array:
    """(x − y)², with no half and no mean."""
    return _of_difference(np.square(x - y), x, y, lambda r: 2 * r)


def _huber_cases(c: Choices) -> None:
    c.attr("delta", (1.0, 0.5, 2.5, 0.01))
    same_shapes(c)


@op(renames={"input": "x", "label": "y"}, cases=_huber_cases)
def huber_loss(x: Array, y: Array, *, delta: NotNegative = 1.0) -> Array:
    """With r = y − x: r²/2 up to delta, then delta · (|r| − delta/2)."""
    r = y - x
    slope = np.clip(r, -delta, delta)
    return _of_difference(slope * (r - 0.5 * slope), x, y, lambda r: np.clip(r, -delta, delta))


def _cross_entropy_cases(c: Choices) -> None:
    shape = c.shape((2, 3, 4, 1), least=1)
    axis = c.axis(shape) % len(shape)
    if c.flag("there are no rows") and axis:
        shape = (0, *shape[1:])
    if c.attr("soft_label", (False, True)):
        c.floats("logits", shape, WITH_NAN)
        c.floats("label", shape, ("ordinary", "moderate"), lambda x: np.exp(x) / np.exp(x).sum(axis, keepdims=True))
    else:
        c.floats("logits", shape, LOGITS)
        c.indices("label", reduced(shape, (axis,)), shape[axis], c.attr("ignore_index", (-100, 0, 1, -1, 255)))


@op(
    aliases=("cross_entropy_with_softmax",),
    renames={"loss": "out"},
    floats_when={"label": "soft_label"},
    example={"logits": (6, 5), "label": [[0], [4], [2], [2], [1], [3]]},
    cases=_cross_entropy_cases,
)
def softmax_with_cross_entropy(
    logits: Array, label: Index, *, soft_label: bool = False, ignore_index: int = -100, axis: int = -1
) -> Array:
    """−log softmax at each label; ignored rows give 0. The loss and a hard label keep a size-1 axis.
    Soft labels have the logits' shape and sum to 1."""
    axis = axis_of(logits, axis)
    classes, kept = logits.shape[axis], reduced(logits.shape, (axis,))
    if not classes:
        raise Refused("inputs.logits", f"has shape {list(logits.shape)}, but needs at least one class")
    log_p = log_softmax(logits, axis=axis)
    if soft_label:
        expect_shape("label", label, logits.shape)
        sums = label.sum(axis)
        require(np.abs(sums - 1) < 0.02, sums, "label", "is the sum of a row of soft labels, which must be 1")
        return -(label * np.where(label == 0, 0.0, log_p)).sum(axis, keepdims=True)

    expect_shape("label", label, kept, kept[:axis] + kept[axis + 1 :])
    label = label.reshape(kept)
    ignored = label == ignore_index
    require(ignored | ((label >= 0) & (label < classes)), label, "label", f"is out of range for {classes} classes")
    rows = np.arange(math.prod(kept)).reshape(kept)
    picked = take(np.moveaxis(log_p, axis, -1).ravel(), np.where(ignored, 0, label) + rows * classes)
    hot = label == np.arange(classes).reshape((classes,) + (1,) * (logits.ndim - axis - 1))
    loss = np.where(ignored, 0.0, -picked)
    return custom_vjp(loss, logits, lambda g: np.where(ignored, 0.0, g * (np.exp(log_p) - hot)))


def _logistic_cases(c: Choices) -> None:
    shape, ignored = c.shape(), c.attr("ignore_index", (-100, -1, 0))
    c.attr("normalize", (False, True))
    c.floats("x", shape, WITH_NAN)
    kinds = {
        "labels lie between 0 and 1": lambda x: np.abs(x) / 2,
        "labels are 0 or 1": lambda x: x > 0,
        "some labels are ignored": lambda x: np.where(x < 0, ignored, x / 2),
        "all labels are ignored": lambda x: np.full_like(x, ignored),
    }
    c.floats("label", shape, ("ordinary",), kinds[c.pick("the labels", list(kinds))])


@op(example={"x": (5, 7), "label": {"shape": [5, 7], "low": 0}}, cases=_logistic_cases)
def sigmoid_cross_entropy_with_logits(
    x: Array, label: Fixed, *, ignore_index: int = -100, normalize: bool = False
) -> Array:
    """softplus(x) − x · label, and 0 where the label is ignored. `normalize` divides by the count not ignored."""
    expect_shape("label", label, x.shape)
    ignored = label == ignore_index
    # Some kernels cancel x against x · label, and others against softplus(−x). This form does both.
    loss = custom_vjp(x - x * label + softplus(-x), x, lambda g: g * (sigmoid(x) - label))
    loss = np.where(ignored, 0.0, loss)
    return loss / np.maximum(np.where(ignored, 0.0, 1.0).sum(), 1) if normalize else loss
