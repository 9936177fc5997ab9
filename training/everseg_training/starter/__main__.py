"""Rebuild what ships: `python -m everseg_training.starter --photos DIR --voc DIR`."""

import argparse
import shutil
from pathlib import Path

from threadpoolctl import threadpool_limits

from everseg_cascade.networks.hardware import Hardware, Precision
from everseg_datasets import open_dataset
from everseg_training.features import cached_engine
from everseg_training.learners.classes import learn_classes, write_classes
from everseg_training.networks.prepare import DEFAULT_BACKBONE, prepare_backbone
from everseg_training.starter import FOLDER, reference_path
from everseg_training.training_set import Recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="unlabelled photos: rebuild the statistics")
    parser.add_argument("--backbone", action="append", help="whose statistics (default: both)")
    parser.add_argument(
        "--voc", type=Path, help="VOC2012: rebuild the classes from its train split"
    )
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")  # as the command line does, so that both give the same files
    hardware = Hardware(precision=Precision.FP32)
    if arguments.photos:
        for name in arguments.backbone or [DEFAULT_BACKBONE, "dinov2-base"]:
            backbone = prepare_backbone(name, arguments.photos, hardware)
            reference_path(backbone.network).parent.mkdir(exist_ok=True)
            shutil.copyfile(backbone.path("reference"), reference_path(backbone.network))
    if arguments.voc:
        engine = cached_engine(prepare_backbone(), hardware)
        with open_dataset(arguments.voc, split="train") as dataset:
            write_classes(learn_classes(dataset, engine, Recipe()), FOLDER / "classes")


if __name__ == "__main__":
    main()
