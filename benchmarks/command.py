"""Running some parts of a benchmark. Each has `COLUMNS` and `measure`, and prints a Markdown table."""

import argparse
from pathlib import Path
from types import ModuleType


def run_parts(description: str | None, *modules: ModuleType) -> None:
    parts = {part.__name__.rpartition(".")[2]: part for part in modules}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    default_data = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default_data, help="the folder of the published data")
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in options.parts or parts:
        part = parts[name]
        print(f"\n## {name}\n\n| {' | '.join(part.COLUMNS)} |\n|{'---|' * len(part.COLUMNS)}")
        for row in part.measure(options.data):
            print(f"| {' | '.join(row)} |", flush=True)
