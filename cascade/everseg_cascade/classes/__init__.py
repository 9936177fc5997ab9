"""A class and its file: routers, heads, sketches, and the arbiter between classes."""
