"""The user's ONNX file: finding it, reading it, and its reference outputs."""
