"""`everseg benchmark`"""

import typer

from everseg.cli.benchmark.segmentation import segmentation
from everseg.cli.benchmark.tagging import tagging

app = typer.Typer(help="Run a paper's incremental protocol.", no_args_is_help=True)
app.command()(segmentation)
app.command()(tagging)
