"""Captures a training step of a small model into the folder given, and saves some of its true gradients beside it."""

import copy
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import crossplace


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.pool, self.norm, self.drop = nn.MaxPool2d(2), nn.LayerNorm(4), nn.Dropout(0)
        self.qkv, self.outlier, self.head = nn.Linear(4, 16), nn.Linear(4, 4, bias=False), nn.Linear(4, 3)
        with torch.no_grad():
            self.outlier.weight[0, 0] = 1e4

    def forward(self, image):
        tokens = self.norm(self.pool(self.stem(image)).flatten(2).transpose(1, 2))
        q, k, v, _unused = self.qkv(tokens)[:, None].split(4, -1)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)[:, 0]
        tokens = 1 - torch.cos(self.drop(mixed))
        tokens = self.outlier(tokens * torch.tensor([0, 1, 1, 1]))  # the outlier sets the scale, and adds nothing
        tokens += torch.tanh(mixed)
        return self.head(tokens.mean(1))


def step(model, image):
    for _ in range(2):
        model.zero_grad()
        functional.cross_entropy(model(image), torch.tensor([0, -100, 2])).backward()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    model, image = Model(), torch.randn(3, 2, 6, 6).contiguous(memory_format=torch.channels_last)
    unwatched = copy.deepcopy(model)
    with crossplace.capture(folder):
        step(model, image)
    step(unwatched, image)
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(model.parameters(), unwatched.parameters()))
    np.savez(folder.parent / "gradients.npz", **{name: p.grad.numpy() for name, p in model.named_parameters()})
    try:
        crossplace.capture(folder).__enter__()
    except crossplace.Refused as refusal:
        print(refusal)
