"""A `torch.autograd.Function` as a place: crossplace sweep --place examples/torch_function.py

Only the forward pass is named after its op. Autograd supplies the first derivative from `backward`, and the second
and third by differentiating that. A Triton kernel or a C++ extension is called from `forward` in the same way.
"""

import torch

ARRAYS = "torch"
DEVICE = "cpu"  # or "cuda"
DTYPES = ["float32", "float64"]


class SwiGLU(torch.autograd.Function):
    """Keeps only its inputs for the backward pass."""

    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * torch.sigmoid(x) * y

    @staticmethod
    def backward(ctx, g):
        x, y = ctx.saved_tensors
        gate = torch.sigmoid(x)
        x_grad = g * y * gate * (1 + x * (1 - gate)) if ctx.needs_input_grad[0] else None
        y_grad = g * x * gate if ctx.needs_input_grad[1] else None
        return x_grad, y_grad


def swiglu(x, y):
    return SwiGLU.apply(x, y)
