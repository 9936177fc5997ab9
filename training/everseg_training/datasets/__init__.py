"""Labelled images as annotation tools export them, read into one model."""

from everseg_training.datasets.model import Dataset, Masks, Sample
from everseg_training.datasets.opening import open_dataset
from everseg_training.datasets.splits import Purpose
from everseg_training.datasets.tree import list_images

__all__ = ["Dataset", "Masks", "Purpose", "Sample", "list_images", "open_dataset"]
