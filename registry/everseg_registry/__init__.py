"""Numbered, immutable releases of class files, in a folder or on S3."""
