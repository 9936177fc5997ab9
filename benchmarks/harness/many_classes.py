"""What a request costs, and what the real classes lose, as a release grows to thousands."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from everseg_cascade.features import Features
from everseg_cascade.inference import Inference
from everseg_cascade.networks.hardware import Device, Hardware
from everseg_core.arrays import Floats
from everseg_core.media.photo import Photo
from everseg_core.options import DEFAULT_PATCHES, SegmentOptions
from everseg_datasets import open_dataset
from everseg_registry.loader import Loader
from everseg_registry.registry import Addition, Registry
from everseg_training.features import cached_engine, encode_as_served, encode_files
from harness import servers
from harness.clusters import cluster_classes
from harness.load import Reply, latencies, paired_ratio, send
from harness.servers import Server


class Trials:
    """`starter` is a registry of the 20 real classes. Recall is measured on VOC, where it is."""

    def __init__(self, starter: Path, unlabelled: Sequence[Path], voc: Path, scored: int) -> None:
        self._starter, self._unlabelled, self._voc, self._scored = starter, unlabelled, voc, scored
        registry = Registry.open(starter)
        hardware = Hardware(Device.CPU)
        self._engine = cached_engine(registry.backbone(registry.release()), hardware)

    def run(
        self, count: int, absent: bool, baselines: dict[str, Server], photos: Sequence[bytes]
    ) -> Any:
        """`baselines` serve the starter classes, by precision."""
        with tempfile.TemporaryDirectory(dir=self._starter.parent) as work:
            folder = shutil.copytree(self._starter, Path(work) / "registry", copy_function=os.link)
            registry = Registry.open(folder)
            real = len(registry.release().classes)
            *files, one_more = cluster_classes(self._tokens, count - real + 1, self._engine, absent)
            registry.register(list(map(Addition, files)))
            report = {"real_classes": {"alone": self._alone, "among": self._recall(folder)}}
            for precision, baseline in baselines.items():
                options = ("--device", "cpu", "--precision", precision)
                with servers.everseg(f"{count} classes", folder, *options) as server:
                    report[precision] = _compare(server, baseline, photos)
                    tagging = [replace(one, path="/v1/tags") for one in (server, baseline)]
                    times = [[send(one, [photo]).seconds for one in tagging] for photo in photos]
                    report[precision]["tags_ratio"] = paired_ratio(*zip(*times, strict=True))
                    if precision == list(baselines)[-1]:
                        report["register_seconds"] = _register(server, one_more)
        return report

    @cached_property
    def _tokens(self) -> Floats:
        encoded = encode_files(self._engine, self._unlabelled, DEFAULT_PATCHES, "Patches")
        tokens = np.concatenate([features.tokens for features in encoded])
        if len(tokens) < 20_000:
            raise SystemExit("the many classes need at least 30 photos in --unlabelled")
        return tokens

    @cached_property
    def _labelled(self) -> list[tuple[frozenset[str], Photo, Features]]:
        if not self._voc.is_dir():
            return []
        with open_dataset(self._voc, purpose="evaluate") as dataset:
            samples = dataset.samples[:: max(len(dataset.samples) // self._scored, 1)]
            return [
                (frozenset(s.present), *encode_as_served(self._engine, s.image, DEFAULT_PATCHES))
                for s in samples
            ]

    @cached_property
    def _alone(self) -> dict[str, float]:
        return self._recall(self._starter)

    def _recall(self, folder: Path) -> dict[str, float]:
        """Of the real classes in each photo, the percentage routed, and that given a mask."""
        registry = Registry.open(folder)
        cascade = Loader(registry, lambda _: self._engine).load(registry.release())
        routed, masked = [], []
        for truth, photo, features in self._labelled:
            answer = cascade.segment(Inference(photo.size, features), SegmentOptions())
            routed += [name in answer.routed for name in truth]
            masked += [any(s.label == name for s in answer.segments) for name in truth]
        shares = {"routed": routed, "recall": masked} if routed else {}
        return {"photos": len(self._labelled)} | {
            name: round(100 * float(np.mean(hits)), 1) for name, hits in shares.items()
        }


def _compare(server: Server, baseline: Server, photos: Sequence[bytes]) -> dict[str, Any]:
    send(server, photos[:1])
    many: list[Reply] = []
    few: list[Reply] = []
    before = _heads_run(server), _heads_run(baseline)
    for photo in photos:
        many += send(server, [photo]).replies
        few += send(baseline, [photo]).replies
    answers = [json.loads(reply.body) for reply in many]
    totals = {
        "routed_an_image": sum(len(answer["routed"]) for answer in answers),
        "heads_an_image": _heads_run(server) - before[0],
        "masks_an_image": sum(len(answer["segments"]) for answer in answers),
        "heads_an_image_at_20": _heads_run(baseline) - before[1],
    }
    return {
        "ratio": paired_ratio([r.seconds for r in many], [r.seconds for r in few]),
        **{name: round(total / len(photos), 1) for name, total in totals.items()},
        "memory_mb": server.memory_mb(),
        **latencies(many),
    }


def _heads_run(server: Server) -> float:
    families = text_string_to_metric_families(_call(server, "GET", "/metrics").text)
    return next(f.samples[0].value for f in families if f.name == "everseg_heads_run")


def _register(server: Server, file: bytes) -> float:
    response = _call(server, "POST", "/v1/admin/classes", file)
    return round(response.elapsed.total_seconds(), 2)


def _call(server: Server, method: str, path: str, body: bytes = b"") -> httpx.Response:
    url = f"http://127.0.0.1:{server.ports[0]}{path}"
    headers = {"Authorization": f"Bearer {servers.TOKEN}"}
    with server.awake(), httpx.Client(headers=headers, timeout=600, trust_env=False) as client:
        return client.request(method, url, content=body).raise_for_status()
