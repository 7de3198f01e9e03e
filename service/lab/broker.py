"""Celery's settings for RabbitMQ and for Redis, and the names of the queues."""

from __future__ import annotations

import ssl
from collections.abc import Collection
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from kombu.utils.url import parse_url

from crossplace.kernels.errors import Refused
from crossplace.service.config import Limits
from crossplace.service.schemas.listings import RunKind

JOB_QUEUE = "crossplace.jobs"
JUDGE, CALL = "crossplace.judge", "crossplace.call"  # the names of the tasks
INVITE = "crossplace_invite"  # the command that asks a worker to introduce itself

_TIMEOUT = 10  # seconds for the broker to answer


def part_queue(place: str) -> str:
    return f"crossplace.parts.{place}"


def call_queue(place: str, kind: RunKind) -> str:
    return f"crossplace.calls.{kind}.{place}"


def host_of(place: str, announced: Collection[str]) -> str | None:
    """Which announced place takes calls for this one: `xpu` takes those for `xpu:tf32`, unless that is announced."""
    return next((name for name in (place, place.partition(":")[0]) if name in announced), None)


def check_broker(url: str) -> None:
    """Refuse a broker that cannot be used now."""
    if not url.startswith(("amqp://", "amqps://", "redis://", "rediss://")):
        examples = "amqp://user:PASSWORD@localhost// or redis://localhost:6379/0"
        raise Refused("--broker", f"give the URL of RabbitMQ or of Redis, such as {examples}")
    try:
        with celery_app(url, Limits()).connection_for_write() as connection:
            connection.default_channel  # noqa: B018
    except Exception as error:  # each transport has errors of its own
        raise Refused("--broker", f"cannot use the broker: {error.__cause__ or error}") from None


def celery_app(url: str, limits: Limits) -> Celery:
    url, tls = _split_tls(url)
    on_redis = {
        # Redis takes any task that is unacknowledged for this long to be lost, even while it runs.
        "visibility_timeout": limits.task_time_limit + 600,
        "socket_timeout": _TIMEOUT,
        "socket_connect_timeout": _TIMEOUT / 2,
        "health_check_interval": max(1, limits.host_timeout / 3),
    }
    # RabbitMQ leaves publishers waiting while it is short of disk or memory.
    on_rabbitmq = {"confirm_publish": True, "read_timeout": _TIMEOUT, "write_timeout": _TIMEOUT}
    app = Celery("crossplace", set_as_current=False, fixups=[])
    app.conf.update(
        # Unlike `broker_url`, these two win over the CELERY_BROKER_URL of another program.
        broker_read_url=url,
        broker_write_url=url,
        broker_use_ssl=tls,
        broker_transport_options={"max_retries": 0} | (on_redis if is_redis(url) else on_rabbitmq),
        broker_pool_limit=512,  # more than the threads that send, so that none waits for another's confirmation
        # RabbitMQ closes a connection that has been silent for two or three heartbeats, and redelivers its tasks.
        broker_heartbeat=max(1, round(limits.host_timeout / 3)),
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,  # as when a task outlasts RabbitMQ's consumer_timeout
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        task_ignore_result=True,
        result_backend="cache+memory://",  # Answers go to the service. With no backend, each revocation logs a warning.
        task_acks_late=True,
        worker_prefetch_multiplier=1,  # so that a busy worker leaves the next task to an idle one
        worker_enable_prefetch_count_reduction=False,  # it would count the tasks of the process's other queues
        worker_cancel_long_running_tasks_on_connection_loss=False,  # their answers do not need the broker
    )
    return app


def is_redis(url: str) -> bool:
    return url.startswith("redis")


def _split_tls(url: str) -> tuple[str, dict[str, Any] | None]:
    """Take the `ssl_` options out of a URL. Kombu would verify nothing unless it is told to."""
    parts = urlsplit(url)
    if parts.scheme in ("amqp", "redis"):
        return url, None
    try:
        options = {"ssl_cert_reqs": ssl.CERT_REQUIRED} | parse_url(url).get("ssl", {})
    except KeyError:
        raise ValueError("ssl_cert_reqs must be required, optional or none") from None
    check_name = options.pop("ssl_check_hostname", True) and options["ssl_cert_reqs"] != ssl.CERT_NONE
    rest = urlencode([(name, value) for name, value in parse_qsl(parts.query) if not name.startswith("ssl_")])
    bare = parts._replace(query=rest).geturl()
    if is_redis(url):
        return bare, options | {"ssl_check_hostname": check_name}
    options = {name.removeprefix("ssl_"): value for name, value in options.items()}
    return bare, options | ({"server_hostname": parts.hostname} if check_name else {})
