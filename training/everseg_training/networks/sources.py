"""Where a backbone's weights come from: the Hugging Face hub, timm, or a local folder."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer

from everseg_cascade.networks.torch_runtime.network import create_model
from everseg_core.errors import NotFoundError, ParameterError, UnreadableError
from everseg_training.networks.hub import FILES, download

HUB_BACKBONES = {"dinov2-small": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}

_MISFITS = (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError)
_DINOV2_BY_WIDTH = {384: "small", 768: "base", 1024: "large"}
_DINOV2_TO_TIMM = {
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"layernorm": "norm",
}


@dataclass(frozen=True)
class Pretrained:
    """A timm model, and the arguments that build it again."""

    model: Any
    architecture: str
    options: dict[str, Any]


def load_pretrained(name: str) -> Pretrained:
    if name in HUB_BACKBONES:
        return _from_folder(download(HUB_BACKBONES[name]))
    if name.startswith("timm:"):
        try:
            return _from_timm(name.removeprefix("timm:"), {}, pretrained=True)
        except Exception as error:  # As in `download`.
            raise NotFoundError(f"cannot load the backbone {name}: {error}") from error
    if Path(name).is_dir():
        return _from_folder(Path(name))
    raise ParameterError(
        f"unknown backbone {name!r}: use {', '.join(HUB_BACKBONES)}, timm:NAME or a folder"
    )


def _from_timm(architecture: str, given: dict[str, Any], *, pretrained: bool) -> Pretrained:
    # A CNN's usual stride of 32 is too coarse for masks, so dilate its last stage where it can be.
    options = {**given, "output_stride": 16}
    try:
        with torch.device("meta"):
            if isinstance(timm.create_model(architecture, **options), VisionTransformer):
                options = given
    except (TypeError, ValueError, AssertionError):
        options = given
    model = create_model(architecture, options, pretrained=pretrained)
    return Pretrained(model, architecture, options)


def _from_folder(folder: Path) -> Pretrained:
    """Load a timm or DINOv2 model from a downloaded hub repository."""
    try:
        config = json.loads((folder / FILES[0]).read_bytes())
        weights = load_file(folder / FILES[1])
        if config.get("model_type") == "dinov2":
            architecture = f"vit_{_DINOV2_BY_WIDTH[config['hidden_size']]}_patch14_dinov2"
            loaded = Pretrained(create_model(architecture, {}), architecture, {})
            weights = _dinov2_to_timm(weights)
        else:
            given = {k: v for k, v in config.get("model_args", {}).items() if k != "num_classes"}
            loaded = _from_timm(config["architecture"], given, pretrained=False)
            loaded.model.pretrained_cfg.update(config.get("pretrained_cfg", {}))
        loaded.model.load_state_dict({key: weights[key] for key in loaded.model.state_dict()})
    except _MISFITS as error:
        raise UnreadableError(
            f"{folder}: expected the {' and '.join(FILES)} of a DINOv2 or timm model: {error!r}"
        ) from error
    return loaded


def _dinov2_to_timm(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    renamed = {}
    for key, tensor in weights.items():
        for old, new in _DINOV2_TO_TIMM.items():
            key = re.sub(old, new, key)
        renamed[key] = tensor
    for key in [key for key in renamed if ".query." in key]:
        parts = [renamed[key.replace("query", part)] for part in ("query", "key", "value")]
        renamed[key.replace("query", "qkv")] = torch.cat(parts)
    return renamed
