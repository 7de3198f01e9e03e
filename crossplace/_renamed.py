"""The released names of modules that have moved. Importing an old name gives the same objects as the new one."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module, with those that now hold its contents. The names leave out "crossplace.".
_MODULES = {
    "kernels.draws": ["kernels.random"],
    "kernels.formats": ["kernels.dtypes"],
    "kernels.sweep": [],
    "kernels.sweep.choices": ["kernels.choices"],
    "kernels.sweep.values": ["kernels.values"],
    "kernels.trace.convolution": ["kernels.primitives.convolution"],
    "kernels.trace.elementwise": ["kernels.primitives.elementwise"],
    "kernels.trace.graph": ["kernels.graph"],
    "kernels.trace.marks": ["kernels.primitives.annotations"],
    "kernels.trace.moves": ["kernels.primitives.shapes"],
    "kernels.trace.sums": [f"kernels.primitives.{name}" for name in ("matmul", "indexing", "windows", "reductions")],
    # These hold the types that the client and the assertions return.
    "service.comparison": ["service.reporting.regressions"],
    "service.listings": ["service.schemas.listings"],
    "service.report": ["service.schemas.report"],
    "service.summaries": ["service.reporting.tensor_summaries"],
    "service.sweep.schema": ["service.schemas.sweep"],
}
# Old names within those modules, each with its new one.
_NAMES = {
    "kernels.sweep.values": {"Dice": "Sampler"},
    "kernels.trace.convolution": {"spread": "conv_input_grad", "correlate": "conv_filter_grad"},
    "kernels.trace.marks": {"constant": "stop_gradient", "with_derivative": "custom_vjp"},
    "kernels.trace.moves": {"cut": "slice_of", "embed": "pad"},
    "kernels.trace.sums": {"total": "reduce_sum", "largest": "reduce_max"},
}


class _OldNames(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "crossplace" or old not in _MODULES:
            return None
        return ModuleSpec(name, self, is_package=not _MODULES[old])

    def exec_module(self, module: ModuleType) -> None:
        old, contents = module.__name__.partition(".")[2], vars(module)
        for new in _MODULES[old]:
            found = vars(import_module(f"crossplace.{new}"))
            contents |= {name: value for name, value in found.items() if not name.startswith("_")}
        contents |= {name: contents[new] for name, new in _NAMES.get(old, {}).items()}


def install() -> None:
    # It goes first, because an upgraded checkout may keep an old folder for its bytecode.
    sys.meta_path.insert(0, _OldNames())
