"""`python -m jpgm` is the same as `jpgm`."""

from jpgm.cli.app import run

raise SystemExit(run())
