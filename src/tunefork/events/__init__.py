"""Biomedical event extraction with a hierarchical policy."""
