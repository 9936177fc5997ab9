"""Reading photos, TIFF stacks and videos."""
