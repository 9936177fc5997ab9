"""The Open Inference Protocol (KServe v2) over HTTP, with Triton's binary tensor extension."""
