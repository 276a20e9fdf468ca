"""The measurements behind `benchmarks/scale.py`, one a file."""
