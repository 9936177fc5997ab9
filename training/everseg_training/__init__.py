"""Datasets, learners and evaluation: all that makes or measures a class."""
