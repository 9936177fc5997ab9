"""From a class's mask to separate objects, and their measurements."""
