"""The body of every answer that is an error."""

from __future__ import annotations

from pydantic import BaseModel, Field


class Problem(BaseModel):
    field: str = Field(description="The dotted path of the field at fault; empty for the request as a whole.")
    message: str = Field(description="The cause and the fix.")
