"""The records of training jobs, and the queue that they form in the store."""
