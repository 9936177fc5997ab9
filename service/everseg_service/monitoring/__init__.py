"""Metrics, and the collection of doubtful photos."""
