"""An op that is not in the catalogue, and a kernel for it.

crossplace sweep --place examples/custom_op.py
"""

import numpy as np

import crossplace

DTYPES = ["float32", "float64"]


@crossplace.op
def softcap(x, *, cap=30.0):
    """The formula is the truth: derivatives, budgets and hard cases all come from it."""
    return cap * np.tanh(x / cap)


def softcap_forward(x, cap=30.0):
    return np.tanh(x * (1 / cap)) * cap


def softcap_grad(x, g, cap=30.0):
    t = np.tanh(x * (1 / cap))
    return g * (1 - t) * (1 + t)
