"""What ships in the package: DINOv2's reference statistics, shared weights and 20 classes."""

from functools import cache
from pathlib import Path

from everseg_cascade.classes.classfile import SUFFIX
from everseg_cascade.classes.confidence import ConfidenceWeights
from everseg_cascade.networks.backbone import NetworkSpec

FOLDER = Path(__file__).parent


RANKER = FOLDER / "ranker.safetensors"


def reference_path(network: NetworkSpec) -> Path:
    """The path of a backbone's shipped statistics. It is named by the weights, not their source."""
    return FOLDER / "references" / f"{network.digest[:16]}.safetensors"


def shipped_reference(network: NetworkSpec) -> Path | None:
    path = reference_path(network)
    return path if path.is_file() else None


@cache
def shipped_confidence() -> ConfidenceWeights:
    """The confidence weights for a new or upgraded registry. Releases keep their own copy."""
    return ConfidenceWeights.model_validate_json((FOLDER / "confidence.json").read_bytes())


def starter_files() -> list[Path]:
    return sorted((FOLDER / "classes").glob(f"*{SUFFIX}"))
