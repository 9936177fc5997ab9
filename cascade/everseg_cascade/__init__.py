"""Images in, masks and tags out. This package knows nothing of HTTP or storage."""

import everseg_core  # noqa: F401  It switches telemetry off before a runtime is imported.
