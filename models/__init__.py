"""Ready-made models, opened by `jpgm.example`."""
