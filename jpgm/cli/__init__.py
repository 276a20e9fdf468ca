"""The `jpgm` command."""
