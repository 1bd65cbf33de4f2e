"""The fast paths: short forward passes over packed batches, on the parameters that `transformers` loaded."""
