"""The pixel head as it is trained: a small U-Net, with the backbone's tokens at its bottom."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from everseg_cascade.networks.torch_runtime.unet import channels, forward
from everseg_cascade.networks.unet import KERNELS, WIDTHS
from everseg_core.arrays import Floats

_OUTPUTS = ("coarse", "fine", "centres")


class UNet(nn.Module):
    mean: Tensor
    spread: Tensor

    def __init__(
        self, mean: Tensor, spread: Tensor, token_width: int, rng: np.random.Generator
    ) -> None:
        """`mean` and `spread`, each (4, 1, 1), normalise the examples' `channels`."""
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("spread", spread)

        def drawn(*shape: int) -> nn.Parameter:
            values = rng.uniform(-1, 1, shape) / np.sqrt(np.prod(shape[1:]))
            return nn.Parameter(torch.tensor(values, dtype=torch.float32))

        shapes = KERNELS | {"tokens": (WIDTHS[-1], token_width, 1, 1)}
        self.kernels = nn.ParameterDict({name: drawn(*shape) for name, shape in shapes.items()})
        self.norms = nn.ModuleDict({n: nn.BatchNorm2d(s[0]) for n, s in shapes.items() if s[2] > 1})
        self.biases = nn.ParameterDict(
            {name: torch.zeros(shape[0]) for name, shape in shapes.items() if shape[2] == 1}
        )

    @property
    def inner_kernels(self) -> list[Tensor]:
        return [
            kernel for name, kernel in self.kernels.items() if name not in ("tokens", *_OUTPUTS)
        ]

    def normalised(self, colour: Tensor) -> Tensor:
        return (channels(colour) - self.mean) / self.spread

    def forward(self, state: Tensor, tokens: Tensor | None) -> tuple[Tensor, Tensor]:
        """Logits and flows for a `normalised` batch. `tokens` may be for its first items only."""
        if tokens is not None:
            missing = (0, 0, 0, 0, 0, 0, 0, len(state) - len(tokens))
            tokens = functional.pad(self._layer("tokens", tokens).relu(), missing)
        return forward(self._layer, state, tokens)

    def weights(self) -> dict[str, Floats]:
        """The served graph's weights, batch norms folded in, plus `tokens.weight` and `.bias`."""
        found = {"mean": self.mean, "spread": self.spread}
        for name, kernel in self.kernels.items():
            if name in self.norms:
                norm = self.norms[name].state_dict()
                moments, scale = (norm["running_mean"], norm["running_var"]), norm["weight"]
                pair = fuse_conv_bn_weights(kernel, None, *moments, 1e-5, scale, norm["bias"])
            else:
                pair = kernel, self.biases[name]
            found[f"{name}.weight"], found[f"{name}.bias"] = pair
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in found.items()}

    def _layer(self, name: str, state: Tensor, stride: int = 1, dilation: int = 1) -> Tensor:
        if name not in self.norms:
            return functional.conv2d(state, self.kernels[name], self.biases[name])
        state = functional.conv2d(state, self.kernels[name], None, stride, dilation, dilation)
        return functional.relu(self.norms[name](state), inplace=True)
