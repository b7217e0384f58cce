"""Models in and out: Python's tables and matrices, scikit-learn, ONNX, .mat and .npz."""

from importlib.util import find_spec


def missing_extra(extra: str, *modules: str) -> str:
    """What to tell a user who lacks one of an extra's modules; empty if all are there."""
    absent = [module for module in modules if find_spec(module) is None]
    return f"This needs {' and '.join(absent)}. Run: pip install 'thetapipe[{extra}]'" if absent else ""
