"""Drawing a network's variables parents first, with or without evidence."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jpgm.core import extended
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import to_device
from jpgm.inference.evidence import Evidence, StateList, list_states, log_factors
from jpgm.inference.exact import choices, workspace
from jpgm.inference.exact.circuit import Circuit
from jpgm.inference.exact.elimination import Choice
from jpgm.inference.exact.query_plans import input_sizes
from jpgm.models.networks.structure import Parameters, Structure
from jpgm.runtime.devices import on_cpu
from jpgm.runtime.padding import round_down_to_power_of_two, round_up_to_power_of_two
from jpgm.runtime.rows import map_rows


class Ancestral(Pytree):
    """Draws `count` cases at a time."""

    log_entries: Parameters
    waves: choices.Waves
    states: StateList
    num_variables: int = static()
    count: int = static()

    @jax.jit
    def evidence_factors(self, cases: Evidence) -> Float[Array, "row state"]:
        return log_factors(self.states, cases, self.log_entries.dtype).T

    def draw(
        self, key: PRNGKeyArray, factors: Float[Array, " state"] | None = None
    ) -> tuple[Int[Array, "variable draw"], Float[Array, "variable draw"]]:
        """Draw each variable from its table's row times its evidence factor; return the log sums too."""
        log_entries = lax.stop_gradient(jnp.asarray(self.log_entries))
        if factors is None:
            factors = jnp.zeros(len(self.states.value), log_entries.dtype)
        inputs = [extended.from_log(log[:, None]) for log in (log_entries, factors)]
        loaded = workspace.load(inputs, 2 + len(log_entries) + len(factors), 1)
        uniforms = jax.random.uniform(key, (self.num_variables, self.count), log_entries.dtype)
        return choices.choose(self.waves, loaded, jnp.zeros(uniforms.shape, jnp.int32), uniforms)


def ancestral(structure: Structure, log_entries: Parameters, wanted: int | None = None) -> Ancestral:
    """Draw as many at a time as are `wanted`, up to what stays in cache."""
    sizes = structure.graph.sizes
    count = min(max(round_down_to_power_of_two(2**20 // len(sizes)), 64), 4096)
    if wanted is not None and wanted <= 256:
        count = min(count, round_up_to_power_of_two(wanted))
    return Ancestral(log_entries, *_plan(structure), len(sizes), count)


def sample(
    structure: Structure, log_entries: Parameters, key: PRNGKeyArray, num_samples: int
) -> Int[Array, "draw variable"]:
    """At least `num_samples` draws from the network."""
    sampler = ancestral(structure, log_entries, num_samples)
    numbers = np.arange(-(-num_samples // sampler.count), dtype=np.int32)
    draws = map_rows(_sample_chunk, (sampler, key), numbers, 1, workers=1)
    return draws.reshape(-1, sampler.num_variables)


def _sample_chunk(
    shared: tuple[Ancestral, PRNGKeyArray], number: Int[Array, " 1"]
) -> Int[Array, "1 draw variable"]:
    sampler, key = shared
    return sampler.draw(jax.random.fold_in(key, number[0]))[0].T[None]


@functools.lru_cache(maxsize=32)
def _plan(structure: Structure) -> tuple[choices.Waves, StateList]:
    graph, variables = structure.graph, range(len(structure.graph.sizes))
    circuit = Circuit(graph, [*graph.scopes, *zip(variables)])
    address = dict(enumerate(np.cumsum([0, *input_sizes(circuit)]).tolist()))
    tables, evidence = circuit.inputs[: len(variables)], circuit.inputs[len(variables) :]
    picks = [Choice(v, tables[v], evidence[v]) for v in structure.parents_first]
    # The draws fill a CPU's vectors by themselves, and wider waves would only add empty slots.
    slots = 1 if on_cpu() else None
    return to_device((choices.arrange(graph, picks, address, slots), list_states(graph.sizes)))
