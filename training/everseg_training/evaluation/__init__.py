"""Scoring a release on labelled images, through the cascade that serves it."""
