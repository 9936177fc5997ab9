"""What a request may hold: its body's bytes, and its turn on a thread."""
