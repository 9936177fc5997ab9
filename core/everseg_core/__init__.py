"""What every package shares: errors, names, options, answers, and reading and drawing images."""

import os

# Turn telemetry off. These libraries read the variables when they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
