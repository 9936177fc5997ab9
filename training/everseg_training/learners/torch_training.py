"""What the learners that train on torch share: the device, the threads and the loss."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade.networks.hardware import Device
from everseg_cascade.networks.torch_runtime.accelerator import open_accelerator

T = TypeVar("T")


class TrainingDevice:
    def __init__(self, device: Device) -> None:
        """`device` is the backbone's, which may be a GPU that only ONNX Runtime can use."""
        on_gpu = device is Device.CUDA and torch.cuda.is_available()
        self.gpu = open_accelerator(device) if on_gpu else None
        self.name = "cuda" if on_gpu else "cpu"

    def call(self, work: Callable[[], T]) -> T:
        """Run `work` on the thread that owns the GPU, if there is one."""
        return self.gpu.call(work) if self.gpu else work()

    def mixed_precision(self) -> AbstractContextManager[object]:
        """bfloat16 on a CPU that has instructions for it, where it is over twice as fast."""
        is_fast = not self.gpu and torch.cpu._is_avx512_bf16_supported()
        return torch.autocast("cpu", torch.bfloat16, enabled=is_fast)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Set torch's thread count within the block. With 1, results do not depend on the cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def mask_loss(logits: Tensor, share: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy and Dice, on the pixels that are `known`."""
    belief = logits.sigmoid() * known
    entropy = functional.binary_cross_entropy_with_logits(logits, share, known, reduction="sum")
    dice = (2 * (belief * share).sum() + 1) / ((belief + share * known).sum() + 1)
    loss: Tensor = entropy / (known.sum() + 1) + 1 - dice
    return loss
