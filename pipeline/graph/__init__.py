"""ONNX-to-ONNX preparation, ending in a graph without weights for the compiler."""
