"""`learn --add`: from a class's kept examples to its next version."""
