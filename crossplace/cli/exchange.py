"""crossplace export and crossplace import"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crossplace.cli import exits
from crossplace.cli.options import (
    AllowOption,
    DtypesOption,
    EffortOption,
    JsonOption,
    LimitsOption,
    OpsOption,
    OrderOption,
    SeedOption,
    StrictOption,
)
from crossplace.kernels.errors import Refused

FolderArgument = Annotated[Path, Argument(metavar="FOLDER")]
FormulaFilesOption = Annotated[
    list[str] | None, Option("--place", metavar="FILE.py", help="A file that declares custom ops.")
]


def export(
    folder: FolderArgument,
    ops: OpsOption = None,
    dtypes: DtypesOption = None,
    order: OrderOption = None,
    effort: EffortOption = "normal",
    seed: SeedOption = 0,
    default_attrs: Annotated[bool, Option("--default-attrs", help="Keep every attribute at its default.")] = False,
    formulas: FormulaFilesOption = None,
) -> None:
    """Write a sweep's inputs as .npy files with a manifest, for a device that cannot be reached."""
    from crossplace.service.config import Limits
    from crossplace.service.schemas.parsing import parse_sweep
    from crossplace.service.sweep import offline
    from crossplace.service.sweep.plan import plan_sweep
    from crossplace.workers.process.pool import Pool

    with exits.exit_on_refusal(), Pool(formulas or []) as pool:
        if not ops:
            raise Refused("--op", "name the ops that the device has: the whole catalogue would take gigabytes")
        sweep = parse_sweep({"ops": ops, "dtypes": dtypes, "order": order, "effort": effort, "seed": seed})
        try:
            plan = plan_sweep(sweep, Limits(), [], pool.catalogue)
            manifest = offline.export(plan, folder, default_attrs=default_attrs)
        except OSError as error:
            raise Refused("", f"cannot write {error.filename}: {error.strerror}") from None
    typer.echo(f"{len(manifest.cases):,} cases are listed in {folder / offline.MANIFEST}.")
    typer.echo(f"Write each one's results where it says, then run: crossplace import {folder}")


def import_results(
    folder: FolderArgument,
    name: Annotated[str, Option(help="What to call the device.")] = "device",
    allow: AllowOption = None,
    formulas: FormulaFilesOption = None,
    limits: LimitsOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Judge the results that came back in an exported folder. Exit statuses are those of check."""
    import uuid

    from crossplace.output.sweep_summary import print_sweep
    from crossplace.service.config import configured_limits
    from crossplace.service.schemas.parsing import parse_sweep
    from crossplace.service.sweep.offline import judge_folder
    from crossplace.workers.process.pool import Pool

    with exits.exit_on_refusal(), Pool(formulas or []) as pool:
        sweep = parse_sweep({"allow": allow or []})
        report = judge_folder(uuid.uuid4().hex, folder, sweep, name, configured_limits(limits or []), pool)
    if as_json:
        typer.echo(report.model_dump_json().encode())
    else:
        print_sweep(report)
    raise typer.Exit(exits.status_of(report.verdict, strict=strict))
