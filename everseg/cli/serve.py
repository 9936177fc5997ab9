"""`everseg serve`"""

import secrets
import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Annotated, Any

from typer import Exit, Option

from everseg._locations import default_registry, locate
from everseg.cli.daemon import (
    JobMemoryOption,
    JobSecondsOption,
    LogFormat,
    LogFormatOption,
    start_daemon,
    start_server_worker,
)
from everseg.cli.flags import flags_of
from everseg.cli.options import (
    DeviceOption,
    PrecisionOption,
    RegistryOption,
    RuntimeOption,
    ThreadsOption,
)
from everseg.cli.output import warn
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store
from everseg_service.settings import Settings
from everseg_training.jobs.limits import DEFAULT_JOB_SECONDS, JobLimits


@flags_of(Settings, without=("registry", "hardware", "shared_by"), env=True)
def serve(
    registry: RegistryOption = None,
    host: Annotated[str, Option(envvar="EVERSEG_HOST", help="The address to bind.")] = "127.0.0.1",
    port: Annotated[int, Option(envvar="EVERSEG_PORT", min=0, max=65535)] = 8000,
    worker: Annotated[
        bool | None,
        Option(
            envvar="EVERSEG_WORKER",
            help="Run training jobs in this server. Default: on, unless --redis is given.",
        ),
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
    job_seconds: JobSecondsOption = DEFAULT_JOB_SECONDS,
    job_memory_mb: JobMemoryOption = None,
    log_format: LogFormatOption = LogFormat.AUTO,
    **flags: Any,
) -> None:
    """Serve a registry over HTTP. A missing default registry is created with starter classes."""
    from everseg_service import server
    from everseg_service.workers.count import worker_count
    from everseg_service.workers.supervisor import Supervisor
    from everseg_training.jobs.worker import Worker, WorkerSettings

    start_daemon(log_format)
    given_token = flags.pop("admin_token").strip()
    settings = Settings.checked(
        registry=locate(registry),
        hardware=Hardware(device, precision, runtime, threads),
        admin_token=given_token or secrets.token_hex(16),
        **flags,
    )
    if not registry and not Registry(open_store(default_registry())).exists():
        # In a child process, so that this one never loads torch.
        init = [sys.executable, "-P", "-m", "everseg", "init", "--starter", "--exist-ok"]
        if status := subprocess.run(init, stdout=sys.stderr, check=False).returncode:
            raise Exit(status)

    def beside(opened: Registry) -> AbstractContextManager[object]:
        if not given_token:
            warn(f"Admin token for this run: {settings.admin_token}")
        limits = JobLimits(job_seconds, job_memory_mb)
        jobs = Worker(opened, WorkerSettings(settings.hardware, limits=limits))
        return (
            jobs.running() if (not settings.redis if worker is None else worker) else nullcontext()
        )

    if (count := worker_count(workers, settings.hardware)) == 1:
        server.serve(settings, host, port, beside)
    else:
        prepare = partial(start_server_worker, log_format)
        Supervisor(settings, count, prepare).serve(host, port, beside)
