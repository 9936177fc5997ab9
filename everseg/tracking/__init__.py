"""Objects from frame to frame: their numbers, and the lines that they cross."""
