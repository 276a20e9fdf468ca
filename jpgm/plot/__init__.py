"""Pictures. They need matplotlib, from the extra `plot`."""

from jpgm.plot.sampling import convergence

__all__ = ["convergence"]
