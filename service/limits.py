"""How much one request may ask for."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt


class Limits(BaseModel):
    """The defaults admit a 4096×4096 matmul, or 64M elements of `gelu`, at order 1."""

    model_config = ConfigDict(frozen=True)

    max_elements: PositiveInt = 2**27  # in any one tensor, intermediates included
    max_total_elements: PositiveInt = 2**29  # in all inputs and results together
    max_arithmetic: PositiveInt = 2**39  # multiply-adds, over all steps and repeats
    max_program_length: PositiveInt = 1000
    max_graph_size: PositiveInt = 100_000  # primitives, once derivatives are written out
    max_nesting: PositiveInt = 16  # axes of a tensor, and grad nodes within grad nodes
    max_runs: PositiveInt = 10_000  # steps × repeat
    max_request_bytes: PositiveInt = 2**28
    time_limit: PositiveFloat = 120.0  # seconds for one case on one place
