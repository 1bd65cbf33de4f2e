"""One script a job. Each times the peer and tunefork in turn, in one run: `python -m benchmarks.NAME`."""
