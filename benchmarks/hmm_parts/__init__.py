"""The measurements behind `benchmarks/hmm.py`."""
