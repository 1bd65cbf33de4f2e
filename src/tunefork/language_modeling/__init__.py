"""Perplexity, comparisons, minimal pairs and mask filling."""
