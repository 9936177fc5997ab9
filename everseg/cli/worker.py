"""`everseg worker`"""

from typing import Annotated

from typer import Option

from everseg._locations import locate
from everseg.cli.daemon import LogFormat, LogFormatOption, PollOption, RedisOption, start_daemon
from everseg.cli.options import (
    DeviceOption,
    PrecisionOption,
    RegistryOption,
    RuntimeOption,
    ThreadsOption,
)
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind


def worker(
    registry: RegistryOption = None,
    redis: RedisOption = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    runtime: RuntimeOption = RuntimeKind.AUTO,
    threads: ThreadsOption = None,
    poll: PollOption = 1,
    lease: Annotated[
        float,
        Option(
            envvar="EVERSEG_LEASE",
            min=3,
            max=86400,
            help="Take over a job whose worker has been silent for this many seconds.",
        ),
    ] = 10,
    log_format: LogFormatOption = LogFormat.AUTO,
) -> None:
    """Run the training jobs that were uploaded to a registry's servers."""
    from everseg_registry.notifications import Notifications
    from everseg_registry.registry import Registry
    from everseg_training.jobs.worker import Worker, WorkerSettings

    start_daemon(log_format)
    settings = WorkerSettings(Hardware(device, precision, runtime, threads), poll, lease)
    with Worker(
        Registry.open(locate(registry), Notifications(redis)), settings
    ).running() as thread:
        thread.join()
