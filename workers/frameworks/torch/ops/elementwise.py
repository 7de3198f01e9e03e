"""Arithmetic and activations."""

from __future__ import annotations

import torch
from torch.nn import functional

from crossplace.workers.frameworks import translate
from crossplace.workers.frameworks.library import Native

add = translate.broadcasting(torch.add)
subtract = translate.broadcasting(torch.sub)
multiply = translate.broadcasting(torch.mul)
divide = translate.broadcasting(torch.div)
maximum = translate.broadcasting(torch.maximum)
minimum = translate.broadcasting(torch.minimum)
pow = translate.broadcasting(torch.pow)

sigmoid, tanh, square, relu, silu = torch.sigmoid, torch.tanh, torch.square, torch.relu, functional.silu
exp, log, sqrt, rsqrt, erf, abs = torch.exp, torch.log, torch.sqrt, torch.rsqrt, torch.erf, torch.abs


def softplus(x: Native) -> Native:
    return functional.softplus(x, threshold=translate.softplus_threshold(x))


def gelu(x: Native, *, approximate: bool) -> Native:
    return functional.gelu(x, approximate="tanh" if approximate else "none")


def swiglu(x: Native, y: Native) -> Native:
    return functional.silu(x) * y
