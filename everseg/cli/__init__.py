"""The command line. Each command imports what it needs only when it runs."""

import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer
from threadpoolctl import threadpool_limits

from everseg.cli import benchmark, registry
from everseg.cli.evaluate import evaluate
from everseg.cli.examples import examples, suggest
from everseg.cli.export import export
from everseg.cli.inspect import inspect
from everseg.cli.learn import learn
from everseg.cli.output import warn
from everseg.cli.predict import predict
from everseg.cli.serve import serve
from everseg.cli.worker import worker
from everseg_core.errors import Error

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    serve,
    registry.init,
    learn,
    examples,
    suggest,
    predict,
    evaluate,
    inspect,
    registry.classes,
    registry.releases,
    registry.register,
    export,
    registry.remove,
    registry.rollback,
    registry.alias,
    registry.upgrade,
    registry.verify,
    worker,
):
    app.command()(command)
app.command("set")(registry.set_class)
app.add_typer(benchmark.app, name="benchmark")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("everseg"))
        raise typer.Exit


@app.callback()
def _everseg(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Image segmentation and tagging that learns a new class from a few photos, while it serves."""


def main() -> None:
    """The one place where errors become exit codes."""
    # The cascade's matrices are small, and idle BLAS threads would spin on the backbone's cores.
    threadpool_limits(1, "blas")
    # The terminal's encoding may lack a name's letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Exit by exception on SIGTERM, so that temporary files such as an unpacked zip are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="everseg")
    except (Error, OSError) as error:
        warn(f"everseg: {error}")
        sys.exit(2)
