"""`everseg worker`"""

from typing import Annotated

from typer import Option

from everseg._locations import locate
from everseg.cli.daemon import (
    JobMemoryOption,
    JobSecondsOption,
    LogFormat,
    LogFormatOption,
    start_daemon,
)
from everseg.cli.flags import flag
from everseg.cli.options import (
    DeviceOption,
    PrecisionOption,
    RegistryOption,
    RuntimeOption,
    ThreadsOption,
)
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_service.settings import Settings
from everseg_training.jobs.limits import DEFAULT_JOB_SECONDS, JobLimits


def worker(
    registry: RegistryOption = None,
    redis: Annotated[str | None, flag(Settings, "redis", env=True)] = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    runtime: RuntimeOption = RuntimeKind.AUTO,
    threads: ThreadsOption = None,
    poll: Annotated[float, flag(Settings, "poll", env=True)] = 1,
    lease: Annotated[
        float,
        Option(
            envvar="EVERSEG_LEASE",
            min=3,
            max=86400,
            help="Take over a job whose worker has been silent for this many seconds.",
        ),
    ] = 10,
    job_seconds: JobSecondsOption = DEFAULT_JOB_SECONDS,
    job_memory_mb: JobMemoryOption = None,
    log_format: LogFormatOption = LogFormat.AUTO,
) -> None:
    """Run the training jobs that were uploaded to a registry's servers."""
    from everseg_registry.notifications import Notifications
    from everseg_registry.registry import Registry
    from everseg_training.jobs.worker import Worker, WorkerSettings

    start_daemon(log_format)
    hardware = Hardware(device, precision, runtime, threads)
    opened = Registry.open(locate(registry), Notifications(redis))
    if device is Device.CUDA:  # Fail now if CUDA does not work, and not in every job.
        from everseg_cascade.networks.runtimes import open_runtime

        open_runtime(opened.backbone(opened.release()), hardware)
    settings = WorkerSettings(hardware, poll, lease, JobLimits(job_seconds, job_memory_mb))
    with Worker(opened, settings).running() as thread:
        thread.join()
