"""The frozen networks, the runtimes that run them, and the features that they give."""
