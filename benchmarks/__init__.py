"""`python -m benchmarks` times each job beside its peer. Modules with a `main` measure quality, and run alone."""
