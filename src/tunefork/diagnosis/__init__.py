"""Checks of models, data, gradients and devices. They return findings; printing is separate."""
