"""Class-incremental segmentation: learn in steps, and score what is known after each."""
