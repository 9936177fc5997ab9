"""Segmenting any number of images: list them, skip what is done, answer the rest, write it out."""
