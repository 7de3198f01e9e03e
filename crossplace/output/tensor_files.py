"""Reading one tensor from a .npz, .safetensors or .pt file, as a job's tensor."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from crossplace.kernels.dtypes import DType
from crossplace.kernels.errors import Refused, unknown
from crossplace.service.schemas.tensors import npy_bytes, npy_spec
from crossplace.workers.errors import message_of

_SAFETENSORS_TYPES = {"BF16": "bfloat16", "BOOL": "bool"} | {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in {"F": "float", "I": "int", "U": "uint"}.items()
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("F", 8)
}


def tensor_in(content: bytes, suffix: str, key: str | None, name: str, max_bytes: int) -> dict[str, str]:
    """Take the entry `key`. With none, take the entry called `name`, or the only one. Other suffixes are .npy."""
    if suffix not in _READERS:
        if key is not None:
            raise Refused("", f"`key` goes only with a file of several tensors: {', '.join(_READERS)}.")
        return npy_spec(content)
    try:
        return _READERS[suffix](content, key, name, max_bytes)
    except Refused:
        raise
    except Exception as error:  # each library has errors of its own
        cause = message_of(error).partition("\n")[0][:300]
        raise Refused("", f"cannot be read as a {suffix} file: {cause}") from None


def _chosen(keys: Collection[str], key: str | None, name: str) -> str:
    if key is None and len(keys) == 1:
        return next(iter(keys))
    if (key or name) not in keys:
        refusal = unknown("", "tensor in the file", key or name, keys)
        raise Refused("", refusal.message + " Name one with `key`." * (key is None))
    return key or name


def _spec(values: Any) -> dict[str, str]:
    return npy_spec(npy_bytes(values)) | ({"dtype": "bfloat16"} if values.dtype.name == "bfloat16" else {})


def _from_npz(content: bytes, key: str | None, name: str, max_bytes: int) -> dict[str, str]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        member = members[_chosen(members, key, name)]
        if member.file_size > max_bytes:
            raise Refused("", f"{member.filename} is past the limit of {max_bytes:,} bytes. Raise max_request_bytes.")
        return npy_spec(archive.read(member))


def _from_safetensors(content: bytes, key: str | None, name: str, _max_bytes: int) -> dict[str, str]:
    from safetensors import deserialize

    entries = dict(deserialize(content))  # type: ignore[no-untyped-call, unused-ignore]
    entry = entries[_chosen(entries, key, name)]
    if entry["dtype"] not in _SAFETENSORS_TYPES:
        raise Refused("", f"holds {entry['dtype']}, which no job takes. Save it as float32.")
    return _spec(np.frombuffer(entry["data"], DType(_SAFETENSORS_TYPES[entry["dtype"]]).numpy).reshape(entry["shape"]))


def _from_torch(content: bytes, key: str | None, name: str, _max_bytes: int) -> dict[str, str]:
    try:
        import torch
    except ImportError:
        raise Refused("", "a .pt file needs PyTorch: pip install torch, or save it as .safetensors.") from None

    def tensors(value: object, *path: object) -> Iterator[tuple[str, Any]]:
        if isinstance(value, torch.Tensor):
            yield ".".join(map(str, path)), value
        elif isinstance(value, Mapping | list | tuple):
            for part, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from tensors(inner, *path, part)

    found = dict(tensors(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)))
    tensor = found[_chosen(found, key, name)].detach()
    if tensor.dtype == torch.bfloat16:
        return _spec(tensor.float().numpy().astype(DType("bfloat16").numpy))
    return _spec(tensor.numpy())


_READERS = {".npz": _from_npz, ".safetensors": _from_safetensors, ".pt": _from_torch, ".pth": _from_torch}
