"""Bulk segmentation on Ray Data. Workers read and answer; this process lists and writes."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from itertools import islice
from typing import Any

from everseg.bulk.output import Answerer
from everseg.bulk.segmenter import BulkResult, BulkSettings, BulkTask, Segmenter
from everseg_cascade.networks.hardware import Device, Precision
from everseg_core.errors import Error, ParameterError, UnavailableError

LOCAL = "local"

_ROUND = 100_000
"""The number of images listed at a time. Workers reload the release for each round."""
_BLOCK = 256


@contextmanager
def cluster(address: str, job: BulkSettings) -> Iterator[Answerer]:
    """Join the Ray cluster at `address` (or `auto`), or start a private one for `local`."""
    if find_spec("ray") is None:
        raise ParameterError("--ray needs the optional extra: everseg[ray]")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == LOCAL:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback only, on Linux too
    import ray
    import ray.data

    own: dict[str, Any] = {"include_dashboard": False} if address == LOCAL else {}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (OSError, ValueError, RuntimeError) as error:
        raise UnavailableError(f"cannot join the Ray cluster at {address}: {error}") from error
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    try:
        yield partial(_answer, job)
    except ray.exceptions.RayError as error:
        raise UnavailableError(f"the Ray job failed: {error}") from error
    finally:
        ray.shutdown()


def _answer(job: BulkSettings, tasks: Iterable[BulkTask]) -> Iterator[BulkResult]:
    stream = iter(tasks)
    while listed := list(islice(stream, _ROUND)):
        fresh = _spread(job, [task for task in listed if task.known is None])
        for task in listed:
            yield next(fresh) if task.known is None else BulkResult(task, task.known)
        next(fresh, None)  # Let the round end, which frees its workers.


def _spread(job: BulkSettings, tasks: list[BulkTask]) -> Iterator[BulkResult]:
    """Run the tasks on one worker for each GPU or, if there are none, for each core."""
    import ray

    if not tasks:
        return
    resources, hardware = ray.cluster_resources(), job.hardware
    may_use_gpu = hardware.device is Device.AUTO and hardware.precision is not Precision.INT8
    needs: dict[str, Any]
    if hardware.device is Device.CUDA and not resources.get("GPU"):
        raise ParameterError("cannot use CUDA: the Ray cluster has no GPU", code="no_cuda")
    if hardware.device is Device.CUDA or (may_use_gpu and resources.get("GPU")):
        workers, needs = int(resources["GPU"]), {"num_gpus": 1}
    else:
        threads = hardware.threads or 1
        if threads > resources.get("CPU", threads):
            raise ParameterError(f"--threads {threads} is more than the Ray cluster's CPUs")
        hardware = replace(hardware, device=Device.CPU, threads=threads)
        workers, needs = max(int(resources.get("CPU", 0)) // threads, 1), {"num_cpus": threads}
    blocks = min(max(len(tasks) // _BLOCK, 4 * workers), len(tasks))
    rows = ray.data.from_items([pickle.dumps(task) for task in tasks], override_num_blocks=blocks)
    answered = rows.map_batches(
        _Worker,
        fn_constructor_args=[replace(job, hardware=hardware)],
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(workers, blocks)),
        **needs,
    )
    for row in answered.iter_rows():
        outcome = pickle.loads(row["item"])
        if isinstance(outcome, Error):
            raise outcome
        yield outcome


class _Worker:
    def __init__(self, job: BulkSettings) -> None:
        # Opened lazily, so that an error reaches the user unwrapped.
        self._segmenter = cache(lambda: Segmenter(job))

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, list[bytes]]]:
        try:
            for outcome in self._segmenter().answer(map(pickle.loads, batch["item"])):
                yield {"item": [pickle.dumps(outcome)]}
        except Error as error:
            yield {"item": [pickle.dumps(error)]}  # As a value, so that Ray does not wrap it.
