"""A message with arrays in it: JSON, and one bundle of raw bytes that is named by its SHA-256."""

from __future__ import annotations

import base64
import hashlib
import math
from collections.abc import Iterator
from typing import Annotated, Any, Protocol, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, SerializationInfo, ValidationInfo

from crossplace.kernels.dtypes import DType
from crossplace.kernels.graph import Array

DIGEST = r"^[0-9a-f]{64}$"
_INLINE = 2**15  # bytes; a bundle this small costs less in the message than two more requests would
_ALIGNMENT = 64
_CHUNK = 2**20


class Message(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")


Content = TypeVar("Content", bound=Message)


class Parcel(BaseModel):
    """A sealed message, or the reason why a task gave none."""

    message: str = ""
    inline: str = ""  # the bundle, in base64
    digest: str | None = None  # or its name in the service's store
    failure: str | None = None


class Bundle:
    """Arrays end to end, without copying them. One that is added twice is held once."""

    def __init__(self) -> None:
        self.size = 0
        self._arrays: dict[int, tuple[int, Array]] = {}

    def add(self, array: Array) -> tuple[int, str, tuple[int, ...]]:
        if array.dtype.hasobject:
            raise TypeError("an array of Python objects cannot be sent to another host")
        if id(array) not in self._arrays:
            self._arrays[id(array)] = self.size, array
            self.size += array.nbytes + -array.nbytes % _ALIGNMENT
        dtype = array.dtype.str if array.dtype.type.__module__ == "numpy" else array.dtype.name
        return self._arrays[id(array)][0], dtype, array.shape

    def __iter__(self) -> Iterator[bytes]:
        for _, array in self._arrays.values():
            raw = raw_bytes(array)
            yield from (raw[start : start + _CHUNK].tobytes() for start in range(0, raw.size, _CHUNK))
            yield bytes(-raw.size % _ALIGNMENT)


class Shelf(Protocol):
    """Where bundles are kept by their SHA-256."""

    def put(self, digest: str, bundle: Bundle) -> None: ...

    def get(self, digest: str) -> bytearray: ...


def raw_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _pack(array: Array, info: SerializationInfo[Bundle]) -> Any:
    return info.context.add(array)


def _unpack(value: Any, info: ValidationInfo[bytearray | None]) -> Array:
    if info.context is None:  # the message is being made, not read
        return np.asarray(value)
    offset, dtype, shape = value
    return np.frombuffer(info.context, DType(dtype).numpy, math.prod(shape), offset).reshape(shape)


Packed = Annotated[Any, PlainValidator(_unpack), PlainSerializer(_pack)]  # an array in a Message


def seal(message: Message, shelf: Shelf) -> Parcel:
    bundle = Bundle()
    text = message.model_dump_json(context=bundle)
    if bundle.size <= _INLINE:
        return Parcel(message=text, inline=base64.b64encode(b"".join(bundle)).decode())
    digest = hashlib.sha256()
    for chunk in bundle:
        digest.update(chunk)
    shelf.put(digest.hexdigest(), bundle)
    return Parcel(message=text, digest=digest.hexdigest())


def unseal(kind: type[Content], parcel: Parcel, shelf: Shelf) -> Content:
    bundle = shelf.get(parcel.digest) if parcel.digest else bytearray(base64.b64decode(parcel.inline))
    if parcel.digest and hashlib.sha256(bundle).hexdigest() != parcel.digest:
        raise ValueError("tensors were damaged on their way between hosts: their SHA-256 has changed")
    return kind.model_validate_json(parcel.message, context=bundle)
