"""A capture's tensors and jobs on disk."""

from __future__ import annotations

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from crossplace.capturing.calls import TorchTensor
from crossplace.service.schemas.tensors import npy_bytes


def layout_of(tensor: TorchTensor) -> str:
    """A job has five layouts. `strided` stands for any that is none of the other four."""
    if tensor.is_contiguous():
        return "contiguous"
    if any(stride == 0 and n > 1 for stride, n in zip(tensor.stride(), tensor.shape)):
        return "broadcast"
    if tensor.permute(*reversed(range(tensor.ndim))).is_contiguous():
        return "transposed"
    return "channels_last" if tensor.ndim > 2 and tensor.movedim(1, -1).is_contiguous() else "strided"


def save_tensor(folder: Path, tensor: TorchTensor) -> dict[str, str]:
    """Files are named by their content, so one layer's output and the next one's input share a file."""
    wide = tensor.detach().float() if tensor.dtype == torch.bfloat16 else tensor  # .npy cannot name bfloat16
    values = np.asarray(wide.numpy(force=True), order="C")
    digest = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
    digest.update(values.reshape(-1).view(np.uint8).data)
    file = Path("tensors", f"{digest.hexdigest()[:24]}.npy")
    if not (folder / file).exists():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_bytes(npy_bytes(values))
    layout = layout_of(tensor)
    return {"file": file.as_posix()} | ({} if layout == "contiguous" else {"layout": layout})


def save_job(folder: Path, number: int, job: dict[str, Any]) -> Path:
    words = re.sub(r"[^\w.]+", "_", job["name"], flags=re.ASCII)
    path = folder / f"{number:05}_{words[-120:]}.json"
    path.write_text(json.dumps(job, indent=1) + "\n")
    return path
