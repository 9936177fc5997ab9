"""`everseg serve`"""

import secrets
import subprocess
import sys
from typing import Annotated

from typer import Exit, Option

from everseg._locations import default_registry, locate
from everseg.cli.options import (
    DeviceOption,
    PrecisionOption,
    RegistryOption,
    RuntimeOption,
    ThreadsOption,
)
from everseg.cli.output import warn
from everseg_cascade.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_registry.registry import Registry
from everseg_registry.stores import open_store


def serve(
    registry: RegistryOption = None,
    host: Annotated[str, Option(envvar="EVERSEG_HOST", help="The address to bind.")] = "127.0.0.1",
    port: Annotated[int, Option(envvar="EVERSEG_PORT", min=0, max=65535)] = 8000,
    admin_token: Annotated[
        str | None,
        Option(envvar="EVERSEG_ADMIN_TOKEN", help="Without one, a random one is made and printed."),
    ] = None,
    device: DeviceOption = Device.AUTO,
    precision: PrecisionOption = Precision.AUTO,
    runtime: RuntimeOption = RuntimeKind.AUTO,
    threads: ThreadsOption = None,
) -> None:
    """Serve a registry over HTTP. The default one is first created with the starter classes."""
    from everseg_service import server
    from everseg_service.settings import Settings

    if not registry and not Registry(open_store(default_registry())).exists():
        # In a child process, so that this one never loads torch.
        init = [sys.executable, "-P", "-m", "everseg", "init", "--starter", "--exist-ok"]
        if status := subprocess.run(init, stdout=sys.stderr, check=False).returncode:
            raise Exit(status)
    if not admin_token:
        admin_token = secrets.token_hex(16)
        warn(f"Admin token for this run: {admin_token}")
    server.serve(
        Settings(locate(registry), admin_token, Hardware(device, precision, runtime, threads)),
        host,
        port,
    )
