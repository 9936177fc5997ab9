"""The photos and labels that users asked to keep with a class. No replica mirrors them."""
