"""The measurements behind `benchmarks/networks.py`, one a file."""
