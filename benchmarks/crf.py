"""The tagger beside CRFsuite, and MaxEnt beside scikit-learn. Each part prints a Markdown table.

python -m benchmarks.crf [PART ...] [--data FOLDER]
"""

from benchmarks.command import run_parts
from benchmarks.crf_parts import chunking, maxent, quality

if __name__ == "__main__":
    run_parts(__doc__, chunking, quality, maxent)
