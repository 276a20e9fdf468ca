"""Bayesian networks beside pyAgrum and pgmpy. Each part prints a Markdown table.

python -m benchmarks.networks [PART ...] [--networks NAME ...] [--data FOLDER]
"""

import argparse
from pathlib import Path

from benchmarks.network_parts import calibration, gibbs, memory, startup, throughput

PARTS = {part.__name__.rpartition(".")[2]: part for part in (throughput, startup, memory, gibbs, calibration)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--networks", nargs="+", metavar="NAME", help="in place of each part's own list")
    default_data = Path(__file__).resolve().parents[2] / "shared" / "data" / "networks"
    parser.add_argument("--data", type=Path, default=default_data, help="the folder of NAME.bif.gz files")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in options.parts or PARTS:
        part = PARTS[name]
        print(f"\n## {name}\n\n| {' | '.join(part.COLUMNS)} |\n|{'---|' * len(part.COLUMNS)}")
        for network in options.networks or part.NETWORKS:
            for row in part.measure(options.data / f"{network}.bif.gz"):
                print(f"| {network} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
