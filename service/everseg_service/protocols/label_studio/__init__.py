"""A Label Studio ML backend, which pre-labels tasks with brush masks."""
