"""Serving KBK (arXiv 2608.30316), a tagger whose classes share layers. NumPy only."""
