"""`everseg serve`"""

import secrets
import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Annotated

from typer import Exit, Option

from everseg._locations import default_registry, locate
from everseg.cli.daemon import (
    JobMemoryOption,
    JobSecondsOption,
    LogFormat,
    LogFormatOption,
    PollOption,
    RedisOption,
    start_daemon,
    start_server_worker,
)
from everseg.cli.options import (
    DeviceOption,
    PrecisionOption,
    RegistryOption,
    RuntimeOption,
    ThreadsOption,
)
from everseg.cli.output import warn
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_cascade.workload import MAX_TILES
from everseg_core.errors import ParameterError
from everseg_core.media.photo import Limits
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store
from everseg_service.admission.hosts import allowed_hosts
from everseg_service.settings import Settings
from everseg_training.jobs.limits import DEFAULT_JOB_SECONDS, JobLimits

_MIB = 2**20


def serve(
    registry: RegistryOption = None,
    host: Annotated[str, Option(envvar="EVERSEG_HOST", help="The address to bind.")] = "127.0.0.1",
    port: Annotated[int, Option(envvar="EVERSEG_PORT", min=0, max=65535)] = 8000,
    admin_token: Annotated[
        str | None,
        Option(envvar="EVERSEG_ADMIN_TOKEN", help="Without one, a random one is made and printed."),
    ] = None,
    api_key: Annotated[
        list[str] | None,
        Option(envvar="EVERSEG_API_KEY", help="Inference needs one of these; repeatable."),
    ] = None,
    allowed_host: Annotated[
        list[str] | None,
        Option(
            envvar="EVERSEG_ALLOWED_HOST",
            metavar="NAME",
            help="Answer only to this name and to loopback's; repeatable.",
        ),
    ] = None,
    collect: Annotated[
        int,
        Option(
            envvar="EVERSEG_COLLECT",
            min=0,
            max=10_000,
            help="Keep up to so many doubtful photos a class, for Review.",
        ),
    ] = 0,
    follow: Annotated[
        str | None,
        Option(envvar="EVERSEG_FOLLOW", help="Serve this alias, in place of the newest release."),
    ] = None,
    redis: RedisOption = None,
    worker: Annotated[
        bool | None,
        Option(envvar="EVERSEG_WORKER", help="Run training jobs here. Default: without --redis."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            envvar="EVERSEG_WORKERS",
            min=1,
            help="Processes that answer requests. Default: 1 on a CPU; on a GPU, as many as fit.",
        ),
    ] = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    runtime: RuntimeOption = RuntimeKind.AUTO,
    threads: ThreadsOption = None,
    poll: PollOption = Settings.poll_seconds,
    max_queue: Annotated[
        int, Option(envvar="EVERSEG_MAX_QUEUE", min=0, help="Requests that may wait; more get 503.")
    ] = Settings.max_queue,
    deadline: Annotated[
        float,
        Option(
            envvar="EVERSEG_DEADLINE",
            min=0.01,
            max=3600,
            help="Seconds that a request may wait for its turn, or its upload stall.",
        ),
    ] = Settings.deadline_seconds,
    max_image_mb: Annotated[
        int, Option(envvar="EVERSEG_MAX_IMAGE_MB", min=1, help="An image file's limit, in MiB.")
    ] = Limits.max_bytes // _MIB,
    max_megapixels: Annotated[
        int, Option(envvar="EVERSEG_MAX_MEGAPIXELS", min=1, help="An image's limit.")
    ] = Limits.max_pixels // 10**6,
    max_tiles: Annotated[
        int,
        Option(
            envvar="EVERSEG_MAX_TILES", min=1, max=MAX_TILES, help="An image's, for pixel heads."
        ),
    ] = Settings.max_tiles,
    max_dataset_mb: Annotated[
        int,
        Option(envvar="EVERSEG_MAX_DATASET_MB", min=1, max=5120, help="A job's zip, in MiB."),
    ] = Settings.max_dataset_bytes // _MIB,
    upload_memory_mb: Annotated[
        int,
        Option(envvar="EVERSEG_UPLOAD_MEMORY_MB", min=1, help="For all request bodies, in MiB."),
    ] = Settings.upload_memory_bytes // _MIB,
    head_cache_mb: Annotated[
        int, Option(envvar="EVERSEG_HEAD_CACHE_MB", min=1, help="For class heads, in MiB.")
    ] = Settings.head_cache_bytes // _MIB,
    label_studio_url: Annotated[
        str | None,
        Option(envvar="EVERSEG_LABEL_STUDIO_URL", help="The one host to fetch task images from."),
    ] = None,
    label_studio_token: Annotated[
        str | None,
        Option(envvar="EVERSEG_LABEL_STUDIO_TOKEN", help="An access token for that host."),
    ] = None,
    job_seconds: JobSecondsOption = DEFAULT_JOB_SECONDS,
    job_memory_mb: JobMemoryOption = None,
    log_format: LogFormatOption = LogFormat.AUTO,
) -> None:
    """Serve a registry over HTTP. The default one is first created with the starter classes."""
    from everseg_service import server
    from everseg_service.workers.count import worker_count
    from everseg_service.workers.supervisor import Supervisor
    from everseg_training.jobs.worker import Worker, WorkerSettings

    start_daemon(log_format)
    keys = tuple(key for keys in api_key or () for key in keys.replace(",", " ").split())
    if api_key and not keys:
        raise ParameterError("--api-key is empty; leave it out to serve without keys")
    hosts = allowed_hosts(allowed_host or ())
    if not registry and not Registry(open_store(default_registry())).exists():
        # In a child process, so that this one never loads torch.
        init = [sys.executable, "-P", "-m", "everseg", "init", "--starter", "--exist-ok"]
        if status := subprocess.run(init, stdout=sys.stderr, check=False).returncode:
            raise Exit(status)
    given_token = (admin_token or "").strip()
    settings = Settings(
        locate(registry),
        given_token or secrets.token_hex(16),
        Hardware(device, precision, runtime, threads),
        api_keys=keys,
        allowed_hosts=hosts,
        collect=collect,
        redis=redis,
        follow=follow or None,
        poll_seconds=poll,
        limits=Limits(max_image_mb * _MIB, max_megapixels * 10**6),
        max_tiles=max_tiles,
        max_dataset_bytes=max_dataset_mb * _MIB,
        head_cache_bytes=head_cache_mb * _MIB,
        upload_memory_bytes=upload_memory_mb * _MIB,
        max_queue=max_queue,
        deadline_seconds=deadline,
        label_studio_url=label_studio_url,
        label_studio_token=label_studio_token,
    )

    def beside(opened: Registry) -> AbstractContextManager[object]:
        if not given_token:
            warn(f"Admin token for this run: {settings.admin_token}")
        limits = JobLimits(job_seconds, job_memory_mb)
        jobs = Worker(opened, WorkerSettings(settings.hardware, limits=limits))
        return jobs.running() if (not redis if worker is None else worker) else nullcontext()

    if (count := worker_count(workers, settings.hardware)) == 1:
        server.serve(settings, host, port, beside)
    else:
        prepare = partial(start_server_worker, log_format)
        Supervisor(settings, count, prepare).serve(host, port, beside)
