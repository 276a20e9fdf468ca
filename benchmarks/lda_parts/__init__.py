"""The measurements behind `benchmarks/lda.py`, one a file."""
