"""`everseg serve` as beside a GPU that answers at once: `replayed.py serve --registry ...`

The GPU's path runs on torch's CPU the first time that it sees an input. After that its real
outputs are replayed, with the host's copies in and out, so that all the time left is the host's.
"""

from dataclasses import replace

import numpy as np
import torch

from everseg.cli import main
from everseg_cascade.engine import Engine
from everseg_cascade.networks.hardware import Device, Hardware, Precision, RuntimeKind
from everseg_cascade.networks.torch_runtime.accelerator import CapturedFunction

RECORDED = {}
_compute, _open = CapturedFunction.__call__, Engine.open


def replay(function, items, *shared):
    inputs = [np.stack(arrays) for arrays in zip(*items, strict=True)]
    every = (*inputs, *(tensor.numpy() for tensor in shared))
    key = tuple((one.shape, one.ravel()[:: one.size // 256 | 1].tobytes()) for one in every)
    if key not in RECORDED:
        RECORDED[key] = _compute(function, items, *shared)
    results, kept = RECORDED[key]
    return [result.copy() for result in results], kept


def open_as_on_a_gpu(backbone, hardware):
    engine = _open(
        backbone, Hardware(Device.CPU, Precision.FP32, RuntimeKind.TORCH, hardware.threads)
    )
    torch.set_num_threads(1)
    return replace(engine, on_device=True)


def serve():
    from everseg_cascade.device.runner import DeviceRunner

    CapturedFunction.__call__, Engine.open = replay, open_as_on_a_gpu
    DeviceRunner.warm_up = lambda _: None
    main()


if __name__ == "__main__":
    serve()
