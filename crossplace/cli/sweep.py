"""crossplace sweep"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from crossplace.cli import exits
from crossplace.cli.gate import Gate, JunitOption, KnownOption, MarkdownOption, UpdateKnownOption
from crossplace.cli.html_reports import HtmlOption, local_view, remote_view, write_sweep
from crossplace.cli.options import (
    AllowOption,
    DtypesOption,
    EffortOption,
    JsonOption,
    LimitsOption,
    OpsOption,
    OrderOption,
    PlacesOption,
    ReferenceOption,
    SeedOption,
    ServerOption,
    StrictOption,
    TokenOption,
)
from crossplace.kernels.errors import Refused

if TYPE_CHECKING:
    from crossplace.client import Client
    from crossplace.service.config import Limits
    from crossplace.service.schemas.sweep import SweepReport

Watcher = Callable[["SweepReport"], None]


def sweep(
    ops: OpsOption = None,
    dtypes: DtypesOption = None,
    order: OrderOption = None,
    places: PlacesOption = None,
    effort: EffortOption = "normal",
    seed: SeedOption = 0,
    allow: AllowOption = None,
    require: Annotated[list[str] | None, Option(metavar="PLACE", help="A skip on this place is an error.")] = None,
    labels: Annotated[list[str] | None, Option("--label", metavar="KEY=VALUE", help="May be repeated.")] = None,
    in_place: Annotated[bool, Option("--in-place", help="Kernels may overwrite their inputs.")] = False,
    save: Annotated[Path | None, Option(metavar="FOLDER", help="Write a job and a pytest file for each fault.")] = None,
    server: ServerOption = None,
    token: TokenOption = None,
    limits: LimitsOption = None,
    reference: ReferenceOption = "cpu",
    strict: StrictOption = False,
    as_json: JsonOption = False,
    html: HtmlOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    known: KnownOption = None,
    update_known: UpdateKnownOption = False,
) -> None:
    """Check ops on many hard cases, and shrink what does not pass. Exit statuses are those of check."""
    from crossplace.gate.checks import of_sweep
    from crossplace.output.sweep_summary import print_sweep, save_faults
    from crossplace.service.config import configured_limits

    given: dict[str, Any] = {"ops": ops, "dtypes": dtypes, "order": order, "effort": effort, "seed": seed}
    given |= {"allow": allow, "require": require, "in_place": in_place}
    given["labels"] = dict(text.partition("=")[::2] for text in labels or [])
    request = {field: value for field, value in given.items() if value is not None}
    with exits.exit_on_refusal():
        gate = Gate(known, update_known, junit, markdown, strict)
        if save:
            _make(save)
        with _progress_bar() as watch:
            if server:
                with exits.connect(server, token) as client:
                    report, files = _remote(client, request, places or [], watch, bool(save), html)
            else:
                report, files = _local(request, places or [], configured_limits(limits or []), watch, bool(save), html)
        saved = save_faults(report, files, save) if save else {}
    if as_json:
        typer.echo(report.model_dump_json().encode())
    else:
        print_sweep(report, saved)
    checks, done = of_sweep(report), report.state == "done"
    with exits.exit_on_refusal():
        gate.close(checks, done=done)
    raise typer.Exit(gate.status(checks, done=done))


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused("--save", f"cannot make the folder {folder}: {error.strerror}") from None


def _local(
    request: dict[str, Any], places: list[str], limits: Limits, watch: Watcher, with_files: bool, html: Path | None
) -> tuple[SweepReport, dict[int, str]]:
    """Give the report and, if they are asked for, a pytest file for each fault."""
    import uuid

    from crossplace.service.reporting.faults import faults
    from crossplace.service.reporting.pytest_file import pytest_file
    from crossplace.service.schemas.parsing import parse_sweep
    from crossplace.service.sweep.plan import plan_sweep
    from crossplace.service.sweep.run import run_sweep
    from crossplace.workers.process.pool import Pool

    with Pool(places, time_limit=limits.time_limit, memory_limit=limits.memory_limit) as pool:
        asked = parse_sweep(request | {"places": pool.given} if places else request)
        plan = plan_sweep(asked, limits, pool.names, pool.catalogue)
        swept, files = run_sweep(uuid.uuid4().hex, plan, pool, progress=watch), {}
        for primary in (fault.primary for fault in faults(swept.report.findings) if with_files):
            job, checked = swept.evidence[swept.report.findings.index(primary)]
            result = next(result for result in checked.results if result.tensor == primary.tensor)
            files[primary.fault] = pytest_file(job, result, pool.argument_of(primary.place))
        if html:
            write_sweep(html, swept.report, lambda position: local_view("", swept.evidence[position]), pool.catalogue)
        return swept.report, files


def _remote(
    client: Client, request: dict[str, Any], places: list[str], watch: Watcher, with_files: bool, html: Path | None
) -> tuple[SweepReport, dict[int, str]]:
    from crossplace.kernels.catalogue import BUILT_IN
    from crossplace.service.reporting.faults import faults

    report, files = client.sweep(request | {"places": places} if places else request, progress=watch), {}
    for primary in (fault.primary for fault in faults(report.findings) if with_files):
        if primary.job_id and primary.tensor:  # a cancelled sweep stores no jobs, and an absent place has no result
            files[primary.fault] = client.pytest_file(primary.job_id, primary.place, primary.tensor)
    if html:
        ids = [finding.job_id for finding in report.findings]
        write_sweep(
            html, report, lambda position: remote_view(client, job) if (job := ids[position]) else None, BUILT_IN
        )
    return report, files


@contextmanager
def _progress_bar() -> Iterator[Watcher]:
    from rich.console import Console
    from rich.progress import Progress

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task("starting the places", total=None)

        def watch(report: SweepReport) -> None:
            done, total, cases = report.progress.done, report.progress.total, report.progress.cases
            bar.update(task, completed=done, total=total or None, description=f"{cases:,} cases")

        yield watch
