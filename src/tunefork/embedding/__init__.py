"""Vectors for texts: making them, tuning them by contrast, and measuring them."""
