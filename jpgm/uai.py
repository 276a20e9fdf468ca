"""Evidence and result files of the UAI inference competitions. Models go through `load` and `save`."""

from jpgm.io.networks.uai.evidence import read_evidence, write_evidence
from jpgm.io.networks.uai.results import (
    read_log_partition,
    read_marginals,
    read_mode,
    write_log_partition,
    write_marginals,
    write_mode,
)

__all__ = [
    "read_evidence",
    "read_log_partition",
    "read_marginals",
    "read_mode",
    "write_evidence",
    "write_log_partition",
    "write_marginals",
    "write_mode",
]
