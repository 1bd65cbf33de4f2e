"""Follows values through a user's PyTorch code, to say why a parameter does not learn. `tracer` is the way in."""
