"""crossplace check"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from crossplace.cli import exits
from crossplace.cli.gate import Gate, JunitOption, KnownOption, MarkdownOption, UpdateKnownOption
from crossplace.cli.html_reports import HtmlOption, local_view, remote_view, write_jobs
from crossplace.cli.interruption import Interruption
from crossplace.cli.options import (
    JsonOption,
    LimitsOption,
    ModeOption,
    PlacesOption,
    ReferenceOption,
    ServerOption,
    TokenOption,
)
from crossplace.kernels.errors import Refused
from crossplace.output.terminal import counting

if TYPE_CHECKING:
    from crossplace.kernels.declare import Op
    from crossplace.service.config import Limits
    from crossplace.service.dashboard.job_view import JobView
    from crossplace.service.schemas.report import Report


class JobOutput(NamedTuple):
    report: Report
    view: Callable[[], JobView]  # these two are made only if wanted
    reference: Callable[[str], Any]


RunJob = Callable[[dict[str, Any]], JobOutput]


def check(
    files: Annotated[list[str] | None, typer.Argument(metavar="JOB.json", help="Job files, folders, or -.")] = None,
    op: Annotated[str | None, typer.Option(metavar="NAME", help="Check this op on its own example.")] = None,
    dtype: Annotated[
        str | None,
        typer.Option("--dtype", metavar="DTYPE", help="Overrides the job's. Or a combination: bfloat16,scale=float32."),
    ] = None,
    order: Annotated[int | None, typer.Option(metavar="0..3", help="Overrides the job's order.")] = None,
    places: PlacesOption = None,
    server: ServerOption = None,
    token: TokenOption = None,
    limits: LimitsOption = None,
    reference: ReferenceOption = "cpu",
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on warn.")] = False,
    as_json: JsonOption = False,
    html: HtmlOption = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    known: KnownOption = None,
    update_known: UpdateKnownOption = False,
    mode: ModeOption = None,
) -> None:
    """Check an op or jobs. Exits with 0 for pass and warn, 1 for fail and error, 2 if refused, 3 if skipped."""
    from crossplace.cli.models import conclude_models
    from crossplace.cli.ranking import Ranking
    from crossplace.gate.checks import of_job
    from crossplace.gate.extent import case_digest
    from crossplace.output.job_files import job_sources, read_job
    from crossplace.output.model_files import SavedModels
    from crossplace.service.config import configured_limits

    overrides = {field: value for field, value in {"order": order, "mode": mode}.items() if value is not None}
    reports, refusals, views, done = [], [], [], True
    with exits.exit_on_refusal(), Interruption() as interruption:
        gate = Gate(known, update_known, junit, markdown, html, strict)
        with gate.reporting_failure("check"):
            if bool(files) == (op is not None):
                raise Refused("", "give either job files or --op NAME, as in: crossplace check --op tanh")
            replays = places or dtype or overrides  # What a model really gave has one place, dtype and order.
            settings, models = configured_limits(limits or []), SavedModels([] if replays else files or [])
            sources = job_sources(files or [], models, besides=known)
            ranks, ranking = not as_json and sources != (files or []), Ranking()
            where = _remote(server, token, places or [], dtype) if server else _local(places or [], settings, dtype)
            with where as run:
                for source in counting(sources, ranks) if files else [""]:
                    try:
                        job = read_job(source, settings.max_request_bytes) if files else {"op": op}
                        report, view, reference_of = run(job | overrides)
                    except KeyboardInterrupt:
                        done = False
                        break
                    except Exception as error:
                        if server and _is_from_service(error):  # the other jobs would only wait for it in turn
                            raise
                        refusals.append((source or str(op), why := exits.explained(error)))
                        exits.complain(f"{source}: {why}" if source else why)
                        continue
                    report, of_model = models.add(source, report), models.part_of(source) is not None
                    if not ranks or (report.verdict in ("fail", "error") and not of_model):
                        _show(report, source, as_json)
                    reports.append((source, report, case_digest(job)))
                    views += [replace(view(), report=report)] if html else []
                    if ranks and not of_model:
                        ranking.add(source, report, reference_of)
                    del view, reference_of  # and the tensors that they hold
            ranking.print()
            found = conclude_models(models, server if done else None, token, shown=not as_json)
            if html:
                write_jobs(html, views, refusals, found)
        checks = [of_job(report, Path(file).stem.strip("-") or None, file, case) for file, report, case in reports]
        statuses = [
            gate.status(own, done=report.state == "done")
            for own, (file, report, _) in zip(checks, reports)
            if report.verdict != "skipped" or not models.part_of(file)  # The model's verdict weighs those.
        ]
        statuses += [
            exits.SKIPPED if model.verdict == "skipped" or (strict and model.not_judged) else 0 for model in found
        ]
        gate.close([check for own in checks for check in own], refusals, done=done)
    statuses += [exits.REFUSED] * len(refusals) + [exits.FAILED] * (not done)
    raise typer.Exit(interruption.status(exits.worst_status(statuses)))


def _is_from_service(error: Exception) -> bool:
    from crossplace.client import ServiceError

    return isinstance(error, ServiceError)


@contextmanager
def _local(places: list[str], limits: Limits, dtype: str | None) -> Iterator[RunJob]:
    from crossplace.service.check.run import run_check
    from crossplace.workers.process.pool import Pool

    with Pool(places, time_limit=limits.time_limit, memory_limit=limits.memory_limit) as pool:

        def run(job: dict[str, Any]) -> JobOutput:
            checked = run_check(_on(pool.given, _in_dtype(dtype, job, pool.catalogue.find)), pool, limits)
            report, result = checked.report(), checked.result
            return JobOutput(
                report, lambda: local_view(report.id, checked), lambda name: result.tensors["reference"][name]
            )

        yield run


@contextmanager
def _remote(server: str, token: str | None, places: list[str], dtype: str | None) -> Iterator[RunJob]:
    from crossplace.kernels.catalogue import find_op
    from crossplace.workers.registry import FILE_KINDS

    if file := next((place for place in places if place.lower().endswith(tuple(FILE_KINDS))), None):
        raise Refused(
            "--place", f"a service loads no code on request. Start it with --place {file}, then use the name."
        )
    with exits.connect(server, token) as client:

        def run(job: dict[str, Any]) -> JobOutput:
            described = client.ops() if dtype and "=" in dtype else []
            custom = next((op for op in described if (op["name"], op["family"]) == (job.get("op"), "custom")), None)
            if custom and not job.get("inputs"):  # Its formula is on the service, so only its example is known here.
                job = custom["example"] | job
            report = client.check(_on(places, _in_dtype(dtype, job, None if custom else find_op)))
            return JobOutput(
                report, lambda: remote_view(client, report.id), partial(client.tensor, report.id, "reference")
            )

        yield run


def _in_dtype(dtype: str | None, job: dict[str, Any], find_op: Callable[[str], Op] | None) -> dict[str, Any]:
    if dtype is None or not set(dtype) & set(",="):
        return job if dtype is None else job | {"dtype": dtype}

    from crossplace.kernels.dtype_names import read_combination
    from crossplace.service.reporting.combination_jobs import example_job, with_dtypes

    combination = read_combination(dtype, "--dtype")
    op = find_op(job["op"]) if find_op and isinstance(job.get("op"), str) else None
    if op and not job.get("inputs"):
        example = example_job(op, combination)
        attrs = job.get("attrs", {})
        job = example | job | {"inputs": example.get("inputs", {})}
        job["attrs"] = example.get("attrs", {}) | attrs if isinstance(attrs, dict) else attrs
    return with_dtypes(job, combination, op)


def _on(places: list[str], job: dict[str, Any]) -> dict[str, Any]:
    return job | {"places": places} if places else job


def _show(report: Report, source: str, as_json: bool) -> None:
    if as_json:
        typer.echo(report.model_dump_json().encode())
    else:
        from crossplace.output.report_table import print_report

        print_report(report, source)
