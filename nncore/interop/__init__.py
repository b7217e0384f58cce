"""Models in and out: scikit-learn, ONNX, .mat and .npz."""
