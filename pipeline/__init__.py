"""jetship: an ONNX model to a Jetson, or any Linux GPU or CPU host, in one command."""
