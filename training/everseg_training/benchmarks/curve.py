"""Drawing how a figure moves as classes are added."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from everseg_cascade.errors import ParameterError

Curve = Mapping[int, float | None]
"""From the number of classes known after a step to a percentage."""

_MARKERS = "osD^v"


def prepare_curve(file: Path) -> None:
    """Refuse a file that could not be drawn, before a long run and not after it."""
    if file.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ParameterError(f"{file}: a curve's name must end in .png, .svg, .pdf or the like")
    file.parent.mkdir(parents=True, exist_ok=True)


def draw_curves(file: Path, curves: Mapping[str, Curve], *, title: str, measure: str) -> None:
    """One labelled line a curve, in the format that the file's suffix names."""
    prepare_curve(file)
    figure = Figure(figsize=(8, 4.2), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    for index, (label, curve) in enumerate(curves.items()):
        points = {known: value for known, value in curve.items() if value is not None}
        marker = _MARKERS[index % len(_MARKERS)]
        axes.plot(list(points), list(points.values()), marker=marker, markersize=4, label=label)
    axes.set(xlabel="Classes learned", ylabel=f"{measure} (%)", ylim=(0, 100))
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(file)
