"""Compiling a loop with CuPy. A block of threads takes a row at a time."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from crossplace.kernels.fusion.codegen import Loop

_THREADS = 256
_BLOCKS = 1024
_MOST_SCRATCH = 2**27  # doubles
_PRELUDE = f"""
#undef HUGE
#define HUGE __longlong_as_double(0x7ff0000000000000LL)
#define EACH_ROW for (long row = block; row < rows; row += gridDim.x)
#define EACH_TILE
#define EACH_COLUMN(...) for (long j = threadIdx.x; j < n; j += {_THREADS})
#define ACROSS(name, join) __device__ double name(double a) {{ \\
  __shared__ double warps[{_THREADS // 32}]; \\
  for (int step = 16; step; step /= 2) {{ double b = __shfl_xor_sync(~0u, a, step); a = join; }} \\
  __syncthreads(); \\
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = a; \\
  __syncthreads(); \\
  a = warps[0]; \\
  for (int warp = 1; warp < {_THREADS // 32}; warp++) {{ double b = warps[warp]; a = join; }} \\
  return a; \\
}}
ACROSS(across_sum, a + b)
ACROSS(across_max, a > b ? a : b)
"""


def available() -> bool:
    return True


def source_of(loop: Loop) -> str:
    pointers = "".join(f"{kind} *__restrict__ p{i}, " for i, kind in enumerate(loop.types))
    return (
        _PRELUDE
        + f"""extern "C" __global__ void __launch_bounds__({_THREADS}) run(
        {pointers}double *constants, double *failures, double *scratch, long rows, long columns, long total) {{
        const long block = blockIdx.x;
        scratch += block * {loop.scratch_rows} * columns;
        {loop.source}
    }}"""
    )


@cache
def _compiled(cupy: ModuleType, source: str) -> Any:
    return cupy.RawKernel(source, "run", options=("--fmad=false",))


def launch(loop: Loop) -> bool:
    """Whether any of its masks held a true element."""
    each = loop.scratch_rows * loop.columns
    blocks = max(1, min(loop.rows, _BLOCKS, _MOST_SCRATCH // max(each, 1)))
    arrays, counts = loop.allocate(blocks), map(np.int64, (loop.rows, loop.columns, loop.total))
    _compiled(loop.xp, source_of(loop))((blocks,), (_THREADS,), (*arrays, loop.xp.empty(blocks * each + 1), *counts))
    loop.finish()
    return bool(arrays[-1].any())
