"""Results as self-contained HTML pages and SVG drawings."""
