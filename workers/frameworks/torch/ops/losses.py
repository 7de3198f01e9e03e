"""Losses, with no reduction."""

from __future__ import annotations

import torch
from torch.nn import functional

from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def square_error_cost(x: Native, y: Native) -> Native:
    return functional.mse_loss(*torch.broadcast_tensors(x, y), reduction="none")


def huber_loss(x: Native, y: Native, *, delta: float) -> Native:
    only_if(delta > 0, "torch's huber_loss needs a positive delta")
    return functional.huber_loss(*torch.broadcast_tensors(x, y), reduction="none", delta=delta)


def softmax_with_cross_entropy(
    logits: Native, label: Native, *, soft_label: bool, ignore_index: int, axis: int
) -> Native:
    axis %= logits.ndim
    classes = min(1, logits.ndim - 1)  # the axis where PyTorch wants them
    if soft_label:
        loss = functional.cross_entropy(logits.movedim(axis, classes), label.movedim(axis, classes), reduction="none")
    else:
        label = (label.squeeze(axis) if label.ndim == logits.ndim else label).long()
        loss = functional.cross_entropy(
            logits.movedim(axis, classes), label, ignore_index=ignore_index, reduction="none"
        )
    return loss.unsqueeze(axis)


def sigmoid_cross_entropy_with_logits(x: Native, label: Native, *, ignore_index: int, normalize: bool) -> Native:
    kept = label != ignore_index  # PyTorch's has no ignored label
    loss = functional.binary_cross_entropy_with_logits(x, label.where(kept, 0), reduction="none").where(kept, 0)
    if not normalize:
        return loss
    wide = torch.promote_types(x.dtype, torch.float32)  # a count can overflow float16
    return (loss.to(wide) / kept.sum().clamp(min=1)).to(x.dtype)
