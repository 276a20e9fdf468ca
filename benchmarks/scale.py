"""jpgm inside NumPyro, parallel in time, and on data from disk. Each part prints a table.

python -m benchmarks.scale [PART ...]
"""

from benchmarks.command import run_parts
from benchmarks.scale_parts import gradient, in_time, streams

if __name__ == "__main__":
    run_parts(__doc__, gradient, in_time, streams)
