"""Tags: from the classes' own routers, or from a tagger that has classes of its own."""
