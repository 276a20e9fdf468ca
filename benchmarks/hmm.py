"""Hidden Markov models beside hmmlearn and dynamax. Each part prints a Markdown table.

python -m benchmarks.hmm [PART ...] [--data FOLDER]
"""

import argparse
from pathlib import Path

from benchmarks.hmm_parts import quality, scaling, speed

PARTS = {part.__name__.rpartition(".")[2]: part for part in (speed, scaling, quality)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    default_data = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default_data, help="the folder of series/ and tagging/")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in options.parts or PARTS:
        part = PARTS[name]
        print(f"\n## {name}\n\n| {' | '.join(part.COLUMNS)} |\n|{'---|' * len(part.COLUMNS)}")
        for row in part.measure(options.data):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
