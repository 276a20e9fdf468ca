"""Speed beside peers. Run from the repository root, as `python -m benchmarks.networks`."""
