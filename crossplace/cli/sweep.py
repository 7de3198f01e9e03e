"""crossplace sweep"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer
from typer import Option

from crossplace.cli import exits
from crossplace.cli.gate import Gate, JunitOption, KnownOption, MarkdownOption, UpdateKnownOption
from crossplace.cli.html_reports import HtmlOption, local_view, remote_view, write_sweep
from crossplace.cli.interruption import Interruption
from crossplace.cli.options import (
    AllowOption,
    DtypesOption,
    EffortOption,
    JsonOption,
    LimitsOption,
    ModeOption,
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
    from crossplace.kernels.catalogue import Catalogue
    from crossplace.service.config import Limits
    from crossplace.service.dashboard.job_view import JobView
    from crossplace.service.schemas.sweep import Progress, SweepReport
    from crossplace.workers.process.pool import Pool

Watcher = Callable[["Progress"], None]


class Swept(NamedTuple):
    report: SweepReport
    warnings: dict[str, str]  # by place
    catalogue: Catalogue
    pytest_files: Callable[[], dict[int, str]]  # by fault; these two are made only if wanted
    view_of: Callable[[int], JobView | None]  # the smallest job of the finding at a position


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
    mode: ModeOption = None,
) -> None:
    """Check ops on many hard cases, and shrink what does not pass. Exit statuses are those of check."""
    from crossplace.gate.checks import of_sweep
    from crossplace.output.sweep_summary import print_sweep, save_faults
    from crossplace.service.config import configured_limits
    from crossplace.workers.process.pool import Pool

    given: dict[str, Any] = {"ops": ops, "dtypes": dtypes, "order": order, "effort": effort, "seed": seed}
    given |= {"allow": allow, "require": require, "in_place": in_place, "mode": mode}
    given["labels"] = dict(text.partition("=")[::2] for text in labels or [])
    given["judge_all"] = True if known else None  # or a known fault would hide those that come after it
    request = {field: value for field, value in given.items() if value is not None}
    with exits.exit_on_refusal(), Interruption() as interruption:
        gate = Gate(known, update_known, junit, markdown, html, strict)
        with gate.reporting_failure("sweep"), ExitStack() as stack:
            if save:
                _make(save)
            with _progress_bar() as watch:
                if server:
                    client = stack.enter_context(exits.connect(server, token))
                    swept = _remote(client, request, places or [], watch)
                else:
                    settings = configured_limits(limits or [])
                    pool = Pool(places or [], time_limit=settings.time_limit, memory_limit=settings.memory_limit)
                    swept = _local(stack.enter_context(pool), request, settings, watch, interruption)
            report, gate.place_warnings = swept.report, swept.warnings
            saved = save_faults(report, swept.pytest_files(), save) if save else {}
            if as_json:
                typer.echo(report.model_dump_json().encode())
            else:
                print_sweep(report, saved)
            if html:
                write_sweep(html, report, swept.view_of, swept.catalogue)
        checks, done = of_sweep(report), report.state == "done"
        gate.close(checks, done=done)
    raise typer.Exit(interruption.status(gate.status(checks, done=done)))


def _make(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused("--save", f"cannot make the folder {folder}: {error.strerror}") from None


def _local(pool: Pool, request: dict[str, Any], limits: Limits, watch: Watcher, interruption: Interruption) -> Swept:
    import uuid

    from crossplace.gate.checks import warnings_of
    from crossplace.service.reporting.faults import faults
    from crossplace.service.reporting.pytest_file import pytest_file
    from crossplace.service.schemas.parsing import parse_sweep
    from crossplace.service.sweep.plan import plan_sweep
    from crossplace.service.sweep.run import SweepCancelled, run_sweep

    asked = parse_sweep(request | {"places": pool.given} if pool.given else request)
    plan = plan_sweep(asked, limits, pool.names, pool.catalogue)
    pool.start()
    warnings, interruption.graceful = warnings_of(pool), True
    try:
        swept = run_sweep(uuid.uuid4().hex, plan, pool, progress=watch, cancelled=interruption.happened)
    except SweepCancelled as stop:
        swept = stop.result

    def pytest_files() -> dict[int, str]:
        files = {}
        for primary in (fault.primary for fault in faults(swept.report.findings)):
            job, checked = swept.evidence[swept.report.findings.index(primary)]
            result = next(result for result in checked.results if result.tensor == primary.tensor)
            files[primary.fault] = pytest_file(job, result, pool.argument_of(primary.place))
        return files

    return Swept(swept.report, warnings, pool.catalogue, pytest_files, lambda at: local_view("", swept.evidence[at]))


def _remote(client: Client, request: dict[str, Any], places: list[str], watch: Watcher) -> Swept:
    from crossplace.kernels.catalogue import BUILT_IN
    from crossplace.service.reporting.faults import faults
    from crossplace.workers.place import WARNINGS

    ids: set[str] = set()

    def progress(report: SweepReport) -> None:
        ids.add(report.id)
        watch(report.progress)

    try:
        report = client.sweep(request | {"places": places} if places else request, progress=progress)
    except KeyboardInterrupt:  # the client has cancelled it
        if not ids:
            raise
        report = client.sweep_report(ids.pop())
    warnings = {place.name: place.ran.get(WARNINGS, "") for place in client.places() if place.name in report.places}

    def pytest_files() -> dict[int, str]:
        """A cancelled sweep stores no jobs, and an absent place has no result."""
        primaries = (fault.primary for fault in faults(report.findings))
        return {p.fault: client.pytest_file(p.job_id, p.place, p.tensor) for p in primaries if p.job_id and p.tensor}

    def view_of(position: int) -> JobView | None:
        return remote_view(client, job) if (job := report.findings[position].job_id) else None

    return Swept(report, warnings, BUILT_IN, pytest_files, view_of)


@contextmanager
def _progress_bar() -> Iterator[Watcher]:
    import rich.progress
    from rich.console import Console

    errors = Console(stderr=True)
    bar = rich.progress.Progress(console=errors, transient=True, disable=not errors.is_terminal, redirect_stdout=False)
    with bar:
        task = bar.add_task("starting the places", total=None)

        def watch(so_far: Progress) -> None:
            bar.update(task, completed=so_far.done, total=so_far.total or None, description=f"{so_far.cases:,} cases")

        yield watch
