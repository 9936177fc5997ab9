"""The networks on torch. Serving on a CPU does not import this."""
