"""Learners, evaluation and export: everything that makes or measures a class."""

import everseg_cascade  # noqa: F401 (it turns telemetry off, before any module here loads a library)
