"""TFRecord without TensorFlow. `format` is the way in; `dataset` is the way to PyTorch."""
