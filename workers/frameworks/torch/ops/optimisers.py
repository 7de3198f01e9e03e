"""Adam's steps. PyTorch's RMSProp adds epsilon outside the root, which makes it another op."""

from __future__ import annotations

import math

import torch
from torch.optim import _functional as steps

from crossplace.workers.frameworks.library import Native
from crossplace.workers.frameworks.translate import only_if


def adam(*state: Native, **attrs: float) -> tuple[Native, ...]:
    return adamw(*state, **attrs, weight_decay=0.0)


def adamw(
    param: Native,
    grad: Native,
    moment1: Native,
    moment2: Native,
    beta1_pow: Native,
    beta2_pow: Native,
    *,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
) -> tuple[Native, ...]:
    step, rate, root = _corrections(beta1, beta2, float(beta1_pow), float(beta2_pow))
    param, moment1, moment2 = param.clone(), moment1.clone(), moment2.clone()
    steps.adam(
        *([tensor] for tensor in (param, grad, moment1, moment2)),
        [],
        [torch.tensor(step - 1.0, device=param.device)],
        fused=all(tensor.is_contiguous() for tensor in (param, grad, moment1, moment2)),  # it takes no strides
        decoupled_weight_decay=True,
        amsgrad=False,
        maximize=False,
        beta1=beta1,
        beta2=beta2,
        lr=learning_rate * rate,
        weight_decay=weight_decay / rate,
        eps=epsilon * root,
    )
    return param, moment1, moment2, beta1_pow * beta1, beta2_pow * beta2


def sparse_adam(
    param: Native,
    grad: Native,
    rows: Native,
    moment1: Native,
    moment2: Native,
    beta1_pow: Native,
    beta2_pow: Native,
    *,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    lazy_mode: bool,
) -> tuple[Native, ...]:
    only_if(lazy_mode, "torch's SparseAdam is always lazy")
    step, rate, _ = _corrections(beta1, beta2, float(beta1_pow), float(beta2_pow))
    param, moment1, moment2 = param.clone(), moment1.clone(), moment2.clone()
    sparse = torch.sparse_coo_tensor(rows[None], grad, param.shape, check_invariants=True)
    steps.sparse_adam(
        *([tensor] for tensor in (param, sparse, moment1, moment2)),
        [step],
        maximize=False,
        beta1=beta1,
        beta2=beta2,
        lr=learning_rate * rate,
        eps=epsilon * math.sqrt(1 - float(beta2_pow)),  # it adds epsilon to the root before the correction
    )
    return param, moment1, moment2, beta1_pow * beta1, beta2_pow * beta2


def _corrections(beta1: float, beta2: float, beta1_pow: float, beta2_pow: float) -> tuple[int, float, float]:
    """PyTorch takes a step's number, not the powers. Give the nearest, and factors for the rate and epsilon."""
    only_if(all(0 <= x < 1 for x in (beta1, beta2, beta1_pow, beta2_pow)), "torch's Adam needs betas in [0, 1)")
    step = min(max(round(math.log(beta2_pow, beta2)), 1), 2**20) if beta2 and beta2_pow else 2**20
    root = math.sqrt((1 - beta2_pow) / (1 - beta2**step))
    return step, root * (1 - beta1**step) / (1 - beta1_pow), root
