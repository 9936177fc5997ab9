"""The machine, and the printed report."""

import json
import os
import platform
from pathlib import Path
from typing import Any

import yaml

from everseg_cascade.networks.hardware import available_cpus

_INSTRUCTIONS = ("avx2", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp")


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    flags = fields.get("flags", fields.get("Features", "")).split()
    return {
        "cpu": fields.get("model name", platform.machine()),
        "cores": available_cpus(),
        "instructions": [name for name in _INSTRUCTIONS if name in flags],
        "load_before": round(os.getloadavg()[0], 1),
    }


def show(report: dict[str, Any], as_json: bool) -> None:
    text = json.dumps(report, indent=2, default=float)
    print(text if as_json else yaml.safe_dump(json.loads(text), sort_keys=False))
