"""Running the training jobs that were uploaded to a server."""
