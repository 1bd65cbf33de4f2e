"""Sampling from a causal model, and tuning it against a reward."""
