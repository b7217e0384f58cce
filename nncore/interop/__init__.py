"""Models in and out: Python's tables and matrices, scikit-learn, ONNX, .mat and .npz."""
