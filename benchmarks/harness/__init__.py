"""What serving.py and gpu.py share."""
