"""The measurements behind `benchmarks/crf.py`."""
