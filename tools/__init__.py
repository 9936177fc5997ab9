"""Scripts that refit what ships. They are not in the wheel."""
