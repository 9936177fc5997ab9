"""Learning from a dataset's training split and scoring on its validation split, as users do."""

import argparse
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import safetensors.numpy
from threadpoolctl import threadpool_limits

from everseg_cascade.cascade import Cascade
from everseg_cascade.classes.card import Card
from everseg_cascade.classes.classfile import SUFFIX, write_class
from everseg_cascade.networks.hardware import Hardware
from everseg_core.names import DEFAULT_LAYER, file_stem
from everseg_core.options import SegmentOptions
from everseg_datasets import Dataset, Purpose, open_dataset
from everseg_registry.blobs import digest_of
from everseg_registry.registry import Registry
from everseg_registry.snapshot import Snapshot
from everseg_training.cascades import arbiter_of, member_of
from everseg_training.creation import create_registry
from everseg_training.evaluation.scoring import Evaluation, Scorecard, fill
from everseg_training.feedback.layers import place_classes
from everseg_training.networks.opening import Networks
from everseg_training.networks.prepare import DEFAULT_BACKBONE
from everseg_training.pipeline.fit import fit
from everseg_training.starter import starter_files
from everseg_training.training_set import Recipe, TrainingSet, training_set_for

FOLDERS = {
    "voc": "voc2012",
    "voc2007": "voc2007",
    "coco": "coco",
    "potholes": "exports/potholes-yolo",
    "polyps": "exports/polyps-binary-masks",
    "facades": "exports/facades-roboflow",
    "streets": "exports/streets-colour-masks",
    "lanes": "exports/lanes-labelme",
    "tools": "exports/tools-cvat",
    "more-potholes": "more/potholes",
    "more-polyps": "more/polyps",
    **{name: f"small/{name}" for name in ("nuclei", "cracks", "aerial", "defects")},
}
PLAIN, REFINED = SegmentOptions(), SegmentOptions(refine=True)
Figures = dict[str, object]


class Bench:
    def __init__(
        self,
        data: Path,
        registry: Registry,
        work: Path,
        stack: ExitStack,
        hardware: Hardware = Hardware(),
    ) -> None:
        self.data, self.work, self.registry, self._stack = data, work, registry, stack
        self.networks = Networks(Snapshot.newest(registry), hardware)
        self.engine = self.networks.engine
        self._datasets: dict[tuple[str, Purpose], Dataset] = {}

    def dataset(self, name: str, purpose: Purpose = "evaluate") -> Dataset:
        if (name, purpose) not in self._datasets:
            names = ["polyp"] if "polyps" in name else []  # Black and white masks name no class.
            opening = open_dataset(self.data / FOLDERS[name], purpose=purpose, names=names)
            self._datasets[name, purpose] = self._stack.enter_context(opening)
        return self._datasets[name, purpose]

    def classes(self, name: str, recipe: Recipe | None = None) -> list[bytes]:
        """By default with patch heads, which are what refining and merging bear on."""
        dataset, recipe = self.dataset(name, "train"), recipe or Recipe(head="patch")
        key = f"{name}-{digest_of(recipe.model_dump_json().encode())[:8]}"
        names = dataset.select()
        places = place_classes(dataset, dict.fromkeys(names, DEFAULT_LAYER), {})
        learned = {n: self.learn(key, training_set_for(n, dataset, recipe), recipe) for n in names}
        return [self.in_layer(data, places[n].layer) for n, data in learned.items()]

    def in_layer(self, data: bytes, layer: str) -> bytes:
        return write_class(
            self.card(data).model_copy(update={"layer": layer}), safetensors.numpy.load(data)
        )

    def learn(self, key: str, training_set: TrainingSet, recipe: Recipe) -> bytes:
        """Unless the work folder has it from an earlier run of the same code."""
        path = self.work / key / (file_stem(training_set.name) + SUFFIX)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(fit(training_set, recipe, self.networks).file)
        return path.read_bytes()

    def card(self, data: bytes) -> Card:
        return member_of(data, 1, self.engine).file.card

    def cascade(
        self, classes: Sequence[bytes], cuts: Mapping[str, float | None] | None = None
    ) -> Cascade:
        """In the layers that their cards name, as a new registry would serve them."""
        members = []
        for number, data in enumerate(classes, 1):
            card = self.card(data)
            member = member_of(data, number, self.engine, card.layer)
            members.append(replace(member, min_confidence=(cuts or {}).get(card.name)))
        layers = {member.layer for member in members}
        arbiters = {
            n: arbiter_of([m for m in members if m.layer == n], self.engine) for n in layers
        }
        weights, networks = self.registry.release().artifacts.confidence, self.networks
        return Cascade(
            self.engine, 0, members, arbiters, weights, None, networks.refiner(), networks.ranker()
        )

    def score(
        self,
        name: str,
        cascade: Cascade,
        *options: SegmentOptions,
        instances: bool = False,
        purpose: Purpose = "evaluate",
    ) -> list[Evaluation]:
        """What `everseg evaluate` reports with each of `options`. `instances` go with the last."""
        dataset = self.dataset(name, purpose)
        cards = [
            Scorecard(
                cascade, dataset, dataset.classes, one, instances=instances and one is options[-1]
            )
            for one in options
        ]
        fill(cards, dataset.samples)
        return [card.summary() for card in cards]


def starters() -> list[bytes]:
    return [path.read_bytes() for path in starter_files()]


def run_rows(description: str, rows: Mapping[str, Callable[[Bench], Figures]]) -> None:
    """Prints a line of JSON for each row."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--row", action="append", choices=rows, help="default: all")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--work", type=Path, help="keep learned classes here, and reuse them")
    given = parser.parse_args()
    threadpool_limits(1, "blas")  # as the command line does
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        registry = create_registry(scratch / "registry", given.backbone)
        network = registry.release().backbone.network
        work = (given.work or scratch) / f"{network.digest[:12]}-{network.export_version}"
        bench = Bench(given.data, registry, work, stack)
        for row in given.row or rows:
            text = json.dumps({row: rows[row](bench)})
            print(
                json.dumps(json.loads(text, parse_float=lambda x: round(float(x), 1))), flush=True
            )
