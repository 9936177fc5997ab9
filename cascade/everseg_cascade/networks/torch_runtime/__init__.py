"""The only part of the cascade that imports torch."""
