"""From patch logits to masks at the photo's size."""
