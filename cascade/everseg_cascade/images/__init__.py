"""Photos in, pictures out: decoding, the patch grid, and drawing."""
