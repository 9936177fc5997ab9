"""Images in, masks and tags out. This package knows nothing of HTTP or storage."""
