"""Limits as whoever starts crossplace sets them."""

from __future__ import annotations

import os
from collections.abc import Iterable

from pydantic import ValidationError

from crossplace.kernels.errors import Refused, unknown
from crossplace.service.limits import Limits


def configured_limits(assignments: Iterable[str] = ()) -> Limits:
    """The defaults, overridden by CROSSPLACE_<NAME> variables and then by `name=value` assignments."""
    sources = {name: f"CROSSPLACE_{name.upper()}" for name in Limits.model_fields}
    values = {name: os.environ[variable] for name, variable in sources.items() if os.environ.get(variable)}
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        name = name.strip().lower().replace("-", "_")
        if name not in sources:
            raise unknown("--limit", "limit", name, sources)
        sources[name], values[name] = f"--limit {name}=VALUE", value
    try:
        return Limits.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refused(sources[str(problem["loc"][0])], f"{problem['msg']}.") from None
