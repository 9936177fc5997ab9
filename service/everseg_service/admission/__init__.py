"""Admission control: limits on a request's size, memory and time in the queue."""
