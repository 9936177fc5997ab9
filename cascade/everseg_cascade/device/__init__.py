"""The patch stage on a GPU, through torch. Importing this registers torch with `ops`."""

from typing import Any

import array_api_compat.torch
from torch import Tensor
from torch.nn import functional

from everseg_cascade import ops


def _convolve(values: Tensor, grid: tuple[int, int], kernel: Tensor, dilation: int) -> Any:
    weight = kernel.reshape(3, 3, -1, kernel.shape[1]).permute(3, 2, 0, 1)
    planes = functional.conv2d(values.T.reshape(1, -1, *grid), weight, None, 1, dilation, dilation)
    return planes[0].flatten(1).T


ops.namespace.register(Tensor, lambda _: array_api_compat.torch)
ops.sigmoid.register(Tensor, lambda logits: logits.sigmoid())
ops.exp_in_place.register(Tensor, lambda values: values.exp_())
ops.softmax.register(Tensor, lambda logits: logits.softmax(-1))
ops.unit.register(Tensor, lambda vectors: functional.normalize(vectors, dim=-1))
ops.top_k.register(Tensor, lambda values, count: values.topk(min(count, values.shape[-1])).values)
ops.top_indices.register(Tensor, lambda values, count: values.topk(count).indices)
ops.convolve.register(Tensor, _convolve)
ops.window_products.register(Tensor, ops.window_products_from_all)
