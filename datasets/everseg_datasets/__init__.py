"""Labelled images as annotation tools export them, read into one model."""

from everseg_datasets.model import Box, Dataset, Instance, Masks, Record, Sample
from everseg_datasets.opening import open_dataset
from everseg_datasets.splits import Purpose
from everseg_datasets.tree import list_images, list_videos

__all__ = [
    "Box",
    "Dataset",
    "Instance",
    "Masks",
    "Purpose",
    "Record",
    "Sample",
    "list_images",
    "list_videos",
    "open_dataset",
]
