"""PyTorch's functions as catalogue ops. Each translation has its function's signature.

A call that does not fit that signature, or for which the translation returns None, is not mapped.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch

TorchTensor: TypeAlias = Any


@dataclass(frozen=True)
class OpCall:
    op: str
    inputs: list[Any]  # tensors or numbers, in the op's order
    attrs: dict[str, Any] = field(default_factory=dict)
    # It gives the op's cotangent from that of PyTorch's result, where they differ.
    cotangent: Callable[[TorchTensor], TorchTensor] | None = None


def _unary(op: str, input: TorchTensor, inplace: bool = False) -> OpCall:
    return OpCall(op, [input])


def _binary(op: str, input: Any, other: Any, *, alpha: float = 1, rounding_mode: str | None = None) -> OpCall | None:
    return OpCall(op, [input, other]) if alpha == 1 and rounding_mode is None else None


def _reduction(op: str, input: TorchTensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> OpCall:
    return OpCall(op, [input], {"axis": dim if dim == 0 or dim else None, "keepdim": keepdim})


def _along(op: str, input: TorchTensor, dim: int, _stacklevel: Any = None, dtype: Any = None) -> OpCall:
    return OpCall(op, [input], {"axis": dim})


def _gelu(input: TorchTensor, approximate: str = "none") -> OpCall:
    return OpCall("gelu", [input], {"approximate": approximate == "tanh"})


def _softplus(input: TorchTensor, beta: float = 1, threshold: float = 20) -> OpCall | None:
    return OpCall("softplus", [input]) if beta == 1 and threshold >= 20 else None


def _linear(input: TorchTensor, weight: TorchTensor, bias: TorchTensor = None) -> OpCall:
    if bias is None:
        return OpCall("matmul", [input, weight], {"transpose_y": True})
    return OpCall("linear", [input, weight.T, bias])


def _addmm(
    input: TorchTensor, mat1: TorchTensor, mat2: TorchTensor, *, beta: float = 1, alpha: float = 1
) -> OpCall | None:
    return OpCall("linear", [mat1, mat2, input]) if beta == alpha == 1 else None


def _attention(
    query: TorchTensor,
    key: TorchTensor,
    value: TorchTensor,
    attn_mask: TorchTensor = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> OpCall | None:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    inputs = [query, key, value, *([] if attn_mask is None else [attn_mask])]
    return None if dropout_p else OpCall("attention", inputs, {"causal": is_causal, "scale": scale})


def _affine(input: TorchTensor, shape: Any, weight: TorchTensor, bias: TorchTensor) -> list[TorchTensor]:
    return [input.new_ones(shape) if weight is None else weight, input.new_zeros(shape) if bias is None else bias]


def _layer_norm(
    input: TorchTensor, normalized_shape: Any, weight: TorchTensor = None, bias: TorchTensor = None, eps: float = 1e-5
) -> OpCall:
    attrs = {"epsilon": eps, "begin_norm_axis": -len(normalized_shape)}
    return OpCall("layer_norm", [input, *_affine(input, normalized_shape, weight, bias)], attrs)


def _rms_norm(
    input: TorchTensor, normalized_shape: Any, weight: TorchTensor = None, eps: float | None = None
) -> OpCall:
    eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    call = _layer_norm(input, normalized_shape, weight, None, eps)
    return OpCall("rms_norm", call.inputs[:2], call.attrs)


def _group_norm(
    input: TorchTensor, num_groups: int, weight: TorchTensor = None, bias: TorchTensor = None, eps: float = 1e-5
) -> OpCall:
    inputs = [input, *_affine(input, input.shape[1], weight, bias)]
    return OpCall("group_norm", inputs, {"groups": num_groups, "epsilon": eps})


def _batch_norm(
    input: TorchTensor,
    running_mean: TorchTensor,
    running_var: TorchTensor,
    weight: TorchTensor = None,
    bias: TorchTensor = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> OpCall:
    variance, mean = _affine(input, input.shape[1], running_var, running_mean)
    inputs = [input, *_affine(input, input.shape[1], weight, bias), mean, variance]
    return OpCall("batch_norm", inputs, {"epsilon": eps, "momentum": 1 - momentum, "is_test": not training})


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else [*value] * (2 // len(value))


def _conv2d(
    input: TorchTensor,
    weight: TorchTensor,
    bias: TorchTensor = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> OpCall:
    """The catalogue's convolutions have no bias. Leaving it out changes no gradient."""
    if padding == "same":
        totals = [d * (k - 1) for d, k in zip(_pair(dilation), weight.shape[2:])]
        paddings = [side for total in totals for side in (total // 2, total - total // 2)]
    else:
        paddings = _pair(0 if padding == "valid" else padding)
    attrs = {"strides": _pair(stride), "paddings": paddings, "dilations": _pair(dilation), "groups": groups}
    return OpCall("conv2d", [input, weight], attrs)


def _conv_transpose2d(
    input: TorchTensor,
    weight: TorchTensor,
    bias: TorchTensor = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> OpCall:
    attrs = _conv2d(input, weight, bias, stride, padding, dilation, groups).attrs
    return OpCall("conv2d_transpose", [input, weight], attrs | {"output_padding": _pair(output_padding)})


def _max_pool2d(
    input: TorchTensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> OpCall | None:
    attrs = {"kernel_size": _pair(kernel_size), "strides": _pair(stride or kernel_size), "paddings": _pair(padding)}
    return OpCall("max_pool2d", [input], attrs | {"ceil_mode": ceil_mode}) if _pair(dilation) == [1, 1] else None


def _avg_pool2d(
    input: TorchTensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> OpCall | None:
    pool = _max_pool2d(input, kernel_size, stride, padding, 1, ceil_mode)
    if pool is None or divisor_override:
        return None
    return OpCall("avg_pool2d", [input], pool.attrs | {"exclusive": not count_include_pad})


def _adaptive_avg_pool2d(input: TorchTensor, output_size: Any) -> OpCall | None:
    if _pair(output_size) == [1, 1]:
        return OpCall("mean", [input], {"axis": [-2, -1], "keepdim": True})
    size, spare = zip(*(divmod(n, wanted or n) for n, wanted in zip(input.shape[-2:], _pair(output_size))))
    return None if any(spare) else _avg_pool2d(input, size)


def _unreduced(reduction: str, shape: Any, count: Any) -> Callable[[TorchTensor], TorchTensor]:
    """The catalogue's losses have no mean or sum at the end."""
    if reduction == "none":
        return lambda g: g.reshape(shape)
    return lambda g: (g / count if reduction == "mean" else g).expand(shape)


def _cross_entropy(
    input: TorchTensor, target: TorchTensor, *, ignore_index: int = -100, reduction: str = "mean", **options: Any
) -> OpCall | None:
    axis, soft = min(1, input.ndim - 1), target.is_floating_point()
    shape = [1 if at == axis else n for at, n in enumerate(input.shape)]
    count = math.prod(shape) if soft else int((target != ignore_index).sum())
    attrs = {"soft_label": soft, "ignore_index": ignore_index, "axis": axis}
    call = OpCall("softmax_with_cross_entropy", [input, target], attrs, _unreduced(reduction, shape, count))
    return call if _all_unset(options) else None


def _pointwise_loss(
    op: str, input: TorchTensor, target: TorchTensor, *, reduction: str = "mean", **options: Any
) -> OpCall | None:
    attrs = {"delta": options.pop("delta")} if "delta" in options else {}
    call = OpCall(op, [input, target], attrs, _unreduced(reduction, input.shape, input.numel()))
    return call if _all_unset(options) else None


def _all_unset(options: dict[str, Any]) -> bool:
    return all(value is None or (isinstance(value, float) and not value) for value in options.values())


def _embedding(
    input: TorchTensor, weight: TorchTensor, padding_idx: int | None = None, max_norm: Any = None, **options: Any
) -> OpCall | None:
    attrs = {"padding_idx": None if padding_idx is None else padding_idx % len(weight)}
    return None if max_norm or options.get("scale_grad_by_freq") else OpCall("embedding", [input, weight], attrs)


def _split(tensor: TorchTensor, split_size_or_sections: Any, dim: int = 0) -> OpCall:
    sizes = split_size_or_sections
    if isinstance(sizes, int):
        sizes = [min(sizes, tensor.shape[dim] - start) for start in range(0, tensor.shape[dim], sizes)]
    return OpCall("split", [tensor], {"axis": dim, "sections": list(sizes)})


def _transpose(input: TorchTensor, dim0: int, dim1: int) -> OpCall:
    perm = list(range(input.ndim))
    perm[dim0], perm[dim1] = perm[dim1], perm[dim0]
    return OpCall("transpose", [input], {"perm": perm})


def _with_sizes(op: str, attribute: str, input: TorchTensor, *sizes: Any) -> OpCall:
    return OpCall(op, [input], {attribute: list(sizes if isinstance(sizes[0], int) else sizes[0])})


_UNARY = ("relu", "silu", "tanh", "sigmoid", "exp", "log", "sqrt", "rsqrt", "erf", "abs", "square")
_BINARY = {"sub": "subtract", "mul": "multiply", "div": "divide", "truediv": "divide", "true_divide": "divide"}
_BINARY |= {op: op for op in ("add", "subtract", "multiply", "divide", "pow", "maximum", "minimum")}
_BINARY |= dict.fromkeys(("matmul", "mm", "bmm"), "matmul")

TRANSLATIONS: dict[str, Callable[..., OpCall | None]] = {
    **{op: partial(_unary, op) for op in _UNARY},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{f"r{name}": lambda y, x, op=op: OpCall(op, [x, y]) for name, op in _BINARY.items()},  # as in 1 - x
    **{name: partial(_reduction, name.removeprefix("a")) for name in ("sum", "mean", "amax", "logsumexp")},
    **{op: partial(_along, op) for op in ("softmax", "log_softmax", "cumsum")},
    "neg": lambda input: OpCall("multiply", [input, -1]),
    "reciprocal": lambda input: OpCall("divide", [1, input]),
    "gelu": _gelu,
    "softplus": _softplus,
    "linear": _linear,
    "addmm": _addmm,
    "scaled_dot_product_attention": _attention,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "batch_norm": _batch_norm,
    "conv2d": _conv2d,
    "conv_transpose2d": _conv_transpose2d,
    "max_pool2d": _max_pool2d,
    "avg_pool2d": _avg_pool2d,
    "adaptive_avg_pool2d": _adaptive_avg_pool2d,
    "cross_entropy": _cross_entropy,
    "mse_loss": partial(_pointwise_loss, "square_error_cost"),
    "huber_loss": partial(_pointwise_loss, "huber_loss"),
    "binary_cross_entropy_with_logits": partial(_pointwise_loss, "sigmoid_cross_entropy_with_logits"),
    "embedding": _embedding,
    "split": _split,
    "transpose": _transpose,
    "permute": partial(_with_sizes, "transpose", "perm"),
    "view": partial(_with_sizes, "reshape", "shape"),
    "reshape": partial(_with_sizes, "reshape", "shape"),
    "expand": partial(_with_sizes, "expand", "shape"),
    "cat": lambda tensors, dim=0: OpCall("concat", list(tensors), {"axis": dim}),
    "stack": lambda tensors, dim=0: OpCall("stack", list(tensors), {"axis": dim}),
}
