"""A release as one ONNX file."""
