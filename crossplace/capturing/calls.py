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

Tensor: TypeAlias = Any


@dataclass(frozen=True)
class Call:
    op: str
    inputs: list[Any]  # tensors or numbers, in the op's order
    attrs: dict[str, Any] = field(default_factory=dict)
    cotangent: Callable[[Tensor], Tensor] | None = None  # the op's, from that of PyTorch's result, where they differ


def _unary(op: str, input: Tensor, inplace: bool = False) -> Call:
    return Call(op, [input])


def _binary(op: str, input: Any, other: Any, *, alpha: float = 1, rounding_mode: str | None = None) -> Call | None:
    return Call(op, [input, other]) if alpha == 1 and rounding_mode is None else None


def _reduction(op: str, input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Call:
    return Call(op, [input], {"axis": dim if dim == 0 or dim else None, "keepdim": keepdim})


def _along(op: str, input: Tensor, dim: int, _stacklevel: Any = None, dtype: Any = None) -> Call:
    return Call(op, [input], {"axis": dim})


def _gelu(input: Tensor, approximate: str = "none") -> Call:
    return Call("gelu", [input], {"approximate": approximate == "tanh"})


def _softplus(input: Tensor, beta: float = 1, threshold: float = 20) -> Call | None:
    return Call("softplus", [input]) if beta == 1 and threshold >= 20 else None


def _linear(input: Tensor, weight: Tensor, bias: Tensor = None) -> Call:
    if bias is None:
        return Call("matmul", [input, weight], {"transpose_y": True})
    return Call("linear", [input, weight.T, bias])


def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Call | None:
    return Call("linear", [mat1, mat2, input]) if beta == alpha == 1 else None


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Call | None:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, -math.inf)
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    inputs = [query, key, value, *([] if attn_mask is None else [attn_mask])]
    return None if dropout_p else Call("attention", inputs, {"causal": is_causal, "scale": scale})


def _affine(input: Tensor, shape: Any, weight: Tensor, bias: Tensor) -> list[Tensor]:
    return [input.new_ones(shape) if weight is None else weight, input.new_zeros(shape) if bias is None else bias]


def _layer_norm(
    input: Tensor, normalized_shape: Any, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5
) -> Call:
    attrs = {"epsilon": eps, "begin_norm_axis": -len(normalized_shape)}
    return Call("layer_norm", [input, *_affine(input, normalized_shape, weight, bias)], attrs)


def _rms_norm(input: Tensor, normalized_shape: Any, weight: Tensor = None, eps: float | None = None) -> Call:
    eps = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps if eps is None else eps
    call = _layer_norm(input, normalized_shape, weight, None, eps)
    return Call("rms_norm", call.inputs[:2], call.attrs)


def _group_norm(input: Tensor, num_groups: int, weight: Tensor = None, bias: Tensor = None, eps: float = 1e-5) -> Call:
    inputs = [input, *_affine(input, input.shape[1], weight, bias)]
    return Call("group_norm", inputs, {"groups": num_groups, "epsilon": eps})


def _batch_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor = None,
    bias: Tensor = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Call:
    variance, mean = _affine(input, input.shape[1], running_var, running_mean)
    inputs = [input, *_affine(input, input.shape[1], weight, bias), mean, variance]
    return Call("batch_norm", inputs, {"epsilon": eps, "momentum": 1 - momentum, "is_test": not training})


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else [*value] * (2 // len(value))


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Call:
    """The catalogue's convolutions have no bias. Leaving it out changes no gradient."""
    if padding == "same":
        totals = [d * (k - 1) for d, k in zip(_pair(dilation), weight.shape[2:])]
        paddings = [side for total in totals for side in (total // 2, total - total // 2)]
    else:
        paddings = _pair(0 if padding == "valid" else padding)
    attrs = {"strides": _pair(stride), "paddings": paddings, "dilations": _pair(dilation), "groups": groups}
    return Call("conv2d", [input, weight], attrs)


def _conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Call:
    attrs = _conv2d(input, weight, bias, stride, padding, dilation, groups).attrs
    return Call("conv2d_transpose", [input, weight], attrs | {"output_padding": _pair(output_padding)})


def _max_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Call | None:
    attrs = {"kernel_size": _pair(kernel_size), "strides": _pair(stride or kernel_size), "paddings": _pair(padding)}
    return Call("max_pool2d", [input], attrs | {"ceil_mode": ceil_mode}) if _pair(dilation) == [1, 1] else None


def _avg_pool2d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Call | None:
    pool = _max_pool2d(input, kernel_size, stride, padding, 1, ceil_mode)
    if pool is None or divisor_override:
        return None
    return Call("avg_pool2d", [input], pool.attrs | {"exclusive": not count_include_pad})


def _adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Call | None:
    if _pair(output_size) == [1, 1]:
        return Call("mean", [input], {"axis": [-2, -1], "keepdim": True})
    size, spare = zip(*(divmod(n, wanted or n) for n, wanted in zip(input.shape[-2:], _pair(output_size))))
    return None if any(spare) else _avg_pool2d(input, size)


def _unreduced(reduction: str, shape: Any, count: Any) -> Callable[[Tensor], Tensor]:
    """The catalogue's losses have no mean or sum at the end."""
    if reduction == "none":
        return lambda g: g.reshape(shape)
    return lambda g: (g / count if reduction == "mean" else g).expand(shape)


def _cross_entropy(
    input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean", **options: Any
) -> Call | None:
    axis, soft = min(1, input.ndim - 1), target.is_floating_point()
    shape = [1 if at == axis else n for at, n in enumerate(input.shape)]
    count = math.prod(shape) if soft else int((target != ignore_index).sum())
    attrs = {"soft_label": soft, "ignore_index": ignore_index, "axis": axis}
    call = Call("softmax_with_cross_entropy", [input, target], attrs, _unreduced(reduction, shape, count))
    return call if _all_unset(options) else None


def _pointwise_loss(op: str, input: Tensor, target: Tensor, *, reduction: str = "mean", **options: Any) -> Call | None:
    attrs = {"delta": options.pop("delta")} if "delta" in options else {}
    call = Call(op, [input, target], attrs, _unreduced(reduction, input.shape, input.numel()))
    return call if _all_unset(options) else None


def _all_unset(options: dict[str, Any]) -> bool:
    return all(value is None or (isinstance(value, float) and not value) for value in options.values())


def _embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: Any = None, **options: Any
) -> Call | None:
    attrs = {"padding_idx": None if padding_idx is None else padding_idx % len(weight)}
    return None if max_norm or options.get("scale_grad_by_freq") else Call("embedding", [input, weight], attrs)


def _split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0) -> Call:
    sizes = split_size_or_sections
    if isinstance(sizes, int):
        sizes = [min(sizes, tensor.shape[dim] - start) for start in range(0, tensor.shape[dim], sizes)]
    return Call("split", [tensor], {"axis": dim, "sections": list(sizes)})


def _transpose(input: Tensor, dim0: int, dim1: int) -> Call:
    perm = list(range(input.ndim))
    perm[dim0], perm[dim1] = perm[dim1], perm[dim0]
    return Call("transpose", [input], {"perm": perm})


def _with_sizes(op: str, attribute: str, input: Tensor, *sizes: Any) -> Call:
    return Call(op, [input], {attribute: list(sizes if isinstance(sizes[0], int) else sizes[0])})


_UNARY = ("relu", "silu", "tanh", "sigmoid", "exp", "log", "sqrt", "rsqrt", "erf", "abs", "square")
_BINARY = {"sub": "subtract", "mul": "multiply", "div": "divide", "truediv": "divide", "true_divide": "divide"}
_BINARY |= {op: op for op in ("add", "subtract", "multiply", "divide", "pow", "maximum", "minimum")}
_BINARY |= dict.fromkeys(("matmul", "mm", "bmm"), "matmul")

TRANSLATIONS: dict[str, Callable[..., Call | None]] = {
    **{op: partial(_unary, op) for op in _UNARY},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{f"r{name}": lambda y, x, op=op: Call(op, [x, y]) for name, op in _BINARY.items()},  # as in 1 - x
    **{name: partial(_reduction, name.removeprefix("a")) for name in ("sum", "mean", "amax", "logsumexp")},
    **{op: partial(_along, op) for op in ("softmax", "log_softmax", "cumsum")},
    "neg": lambda input: Call("multiply", [input, -1]),
    "reciprocal": lambda input: Call("divide", [1, input]),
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
    "cat": lambda tensors, dim=0: Call("concat", list(tensors), {"axis": dim}),
    "stack": lambda tensors, dim=0: Call("stack", list(tensors), {"axis": dim}),
}
