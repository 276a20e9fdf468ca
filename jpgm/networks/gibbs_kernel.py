"""A network's Gibbs sampler as a kernel for `numpyro.infer.MCMC`."""

from typing import Any

import jax
import numpy as np

from jpgm.core.errors import JpgmError
from jpgm.mcmc.kernel import StepKernel
from jpgm.networks.bayes_net import BayesNet
from jpgm.networks.cases import parse_cases
from jpgm.networks.gibbs_setup import check_possible, set_up
from jpgm.networks.methods import Gibbs


class GibbsKernel(StepKernel):
    """One step is a full sweep. `MCMC.get_samples()` gives each variable's state ids by name.

    `method` supplies the blocks and the memory limit; `MCMC` decides how long to run.
    `block_sizes` lists the blocks, and `reducible` says that they split variables tied by zeros.
    """

    def __init__(self, net: BayesNet, x: Any = None, method: Gibbs | None = None) -> None:
        cases = parse_cases(net.structure.variables, x)
        if cases.batch_shape:
            raise JpgmError("evidence: a Gibbs kernel takes one case, not a batch.")
        case = jax.tree.map(lambda rows: rows[0], cases.evidence)
        method = method or Gibbs()
        setup = set_up(net.structure, net.log_entries, case, method)
        # `init` may run under a trace, where it could not raise.
        trial = np.asarray(setup.start(jax.random.key(0), method.num_chains))[0]
        check_possible(net.structure, net.log_entries, case, trial, setup.reducible)
        self.block_sizes = tuple(sorted(map(len, setup.blocks), reverse=True))
        self.reducible = setup.reducible
        names = net.variables
        super().__init__(
            setup.sweep, setup.start, lambda states: {name: states[..., v] for v, name in enumerate(names)}
        )
