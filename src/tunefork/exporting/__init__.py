"""Classifiers and embedding models as ONNX graphs."""
