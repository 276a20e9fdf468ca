"""Running a stretch of MCMC on NumPyro, from given positions."""

from typing import Any

import jax
from jaxtyping import PRNGKeyArray
from numpyro.infer import MCMC

from jpgm.inference.sampling.kernel import Step, StepKernel


def run_segment(step: Step, key: PRNGKeyArray, positions: Any, length: int) -> Any:
    """The positions after each of `length` steps, as [chain, step, ...].

    `MCMC.run` compiles afresh on every call, so call this from inside a compiled function.
    """
    mcmc = MCMC(
        StepKernel(step, lambda key, num_chains: positions),
        num_warmup=0,
        num_samples=length,
        num_chains=len(jax.tree.leaves(positions)[0]),
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(key)
    return mcmc.get_samples(group_by_chain=True)
