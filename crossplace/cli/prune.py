"""crossplace prune"""

from __future__ import annotations

from contextlib import closing
from typing import Annotated

import typer

from crossplace.cli.exits import exit_on_refusal
from crossplace.cli.service_options import DEFAULT_DATABASE, DatabaseOption, DataOption
from crossplace.kernels.errors import Refused


def prune(
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="What may stay, such as 20GB; 0 deletes them all.")],
    db: DatabaseOption = DEFAULT_DATABASE,
    data: DataOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")] = False,
) -> None:
    """Delete stored tensors down to a size. Every verdict and page stays, and the service may keep running."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    from crossplace.service.store import pruning
    from crossplace.service.store.database import must_exist
    from crossplace.service.store.store import Store

    with exit_on_refusal():
        try:
            cap = TypeAdapter(ByteSize).validate_python(max_size)
        except ValidationError:
            raise Refused("--max-size", "give bytes, or a size such as 500MB or 20GiB.") from None
        with closing(Store(must_exist(db), data)) as store:
            try:
                pruned = pruning.prune(store, cap, dry_run=dry_run)
            except OSError as error:
                raise Refused("--data", f"cannot delete {error.filename}: {error.strerror}.") from None
    freed, kept = (ByteSize(size).human_readable(decimal=True, separator=" ") for size in (pruned.freed, pruned.kept))
    done = "Would delete" if dry_run else "Deleted"
    typer.echo(f"{done} {pruned.files:,} files ({freed}), leaving {kept} of tensors in {store.folder}.")
