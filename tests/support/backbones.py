"""Small models with random weights, saved as the hub saves timm's."""

import json

import timm
import torch
from safetensors.torch import save_file

from tests.support import ROOT

PHOTOS = ROOT / "training" / "everseg_training" / "networks" / "photos"


def save_model(folder, architecture, arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, **arguments).eval()
    config = {"architecture": architecture, "model_args": arguments}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(model.state_dict(), folder / "model.safetensors")
    return model
