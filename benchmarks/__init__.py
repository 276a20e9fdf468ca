"""Speed beside peers. Run from the repository root, as `python -m benchmarks.networks`."""

import os

# Some parts start a process of their own, which needs its share of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
