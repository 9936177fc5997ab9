"""Training KBK (arXiv 2608.30316): multi-label tagging that learns its classes in steps."""
