"""Tracking objects across video frames, and counting the lines that they cross."""
