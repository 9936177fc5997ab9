"""One module for each fitted part that needs more than a few lines."""
