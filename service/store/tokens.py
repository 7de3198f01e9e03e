"""Access tokens. Only a hash is kept, and a fast one will do because a token is 256 random bits."""

from __future__ import annotations

import hashlib
import secrets
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from sqlalchemy import Engine, delete, insert, select
from sqlalchemy.exc import IntegrityError

from crossplace.kernels.errors import Refused, unknown
from crossplace.service.store.tables import tokens

Scope = Literal["read", "write", "worker"]
SCOPES: tuple[Scope, ...] = ("read", "write", "worker")  # each may do all that those before it may


class Token(NamedTuple):
    name: str
    scope: Scope
    created_at: datetime


_TOKENS = select(tokens.c.name, tokens.c.scope, tokens.c.created_at)


def new_secret() -> str:
    return f"cxp_{secrets.token_urlsafe(32)}"


class TokenStore:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def create(self, name: str, scope: Scope) -> str:
        """Make a token and return its secret, which cannot be recovered later."""
        secret = new_secret()
        row = {"name": name, "digest": _digest(secret), "scope": scope, "created_at": datetime.now(UTC)}
        try:
            with self._engine.begin() as db:
                db.execute(insert(tokens).values(row))
        except IntegrityError:
            raise Refused("", f"a token is already called {name!r}. Choose another name, or revoke it.") from None
        return secret

    def find(self, secret: str) -> Token | None:
        with self._engine.connect() as db:
            row = db.execute(_TOKENS.where(tokens.c.digest == _digest(secret))).first()
        return None if row is None else Token(*row)

    def all(self) -> list[Token]:
        with self._engine.connect() as db:
            return [Token(*row) for row in db.execute(_TOKENS.order_by(tokens.c.created_at))]

    def revoke(self, name: str) -> None:
        with self._engine.begin() as db:
            found = db.execute(delete(tokens).where(tokens.c.name == name)).rowcount
        if not found:
            raise unknown("", "token", name, [token.name for token in self.all()])


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
