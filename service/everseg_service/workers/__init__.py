"""`serve --workers`: several processes that clients see as one server."""
