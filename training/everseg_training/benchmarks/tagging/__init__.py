"""Multi-label class-incremental tagging: learn in steps, and score what is known after each."""
