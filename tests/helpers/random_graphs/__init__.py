"""Random ONNX graphs that every correct runtime agrees on, and the means to compare and shrink."""
