"""Cross-device consistency testing for deep-learning operators."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from crossplace.client import Client, ServiceError
    from crossplace.kernels.declare import op
    from crossplace.kernels.errors import Refused
    from crossplace.service.report import Report

__all__ = ["Client", "Refused", "Report", "ServiceError", "op"]

# Every worker process imports this package, and a device host has no web library: load names on first use.
_HOMES = {
    "Client": "client",
    "Refused": "kernels.errors",
    "Report": "service.report",
    "ServiceError": "client",
    "op": "kernels.declare",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
