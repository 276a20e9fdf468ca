"""What belief propagation returns."""

from collections.abc import Collection, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jpgm.core.errors import JpgmError, listing
from jpgm.core.pytree import static
from jpgm.core.tracing import on_host
from jpgm.data.results import Marginals
from jpgm.inference.evidence import Evidence, list_states, log_factors
from jpgm.models.networks.factorisation import Factorisation

# A variable's name, a factor's position, or the names of a factor's variables.
Node = str | int | Collection[str]
# A factor's position and scope.
Link = tuple[int, tuple[str, ...]]


class Beliefs(Marginals):
    """Marginals by belief propagation. For a batch, every field has a value for each row.

    `log_partition` is the Bethe estimate of the log of the mass that agrees with the evidence, or for
    max-product of the best joint state's. `exact` says that the graph has no loop, so nothing is estimated.
    """

    converged: Bool[Array, "*row"]
    residual: Float[Array, "*row"]
    num_iterations: Int[Array, "*row"]
    log_partition: Float[Array, "*row"]
    log_messages: Float[Array, "*row message"]
    evidence: Evidence
    structure: Factorisation = static()
    exact: bool = static()

    def message(self, source: Node, target: Node) -> Float[Array, "*row state"]:
        """The message from a factor to a variable or the reverse, scaled to sum to 1.

        A variable goes by its name, and a factor by its position or by the tuple of its variables' names.
        """
        return jnp.exp(self.log_message(source, target))

    def log_message(self, source: Node, target: Node) -> Float[Array, "*row state"]:
        """The logarithm of `message`, which cannot underflow."""
        if isinstance(source, str) == isinstance(target, str):
            raise JpgmError(
                "message: it passes between a variable, such as 'a', and a factor, such as ('a', 'b')."
            )
        name, factor = (source, target) if isinstance(source, str) else (target, source)
        variable = self.structure.variables.position(name, "message")
        messages = on_host(self.log_messages)
        incoming = {(number, scope): messages[..., at] for number, scope, at in self._links(variable)}
        chosen = self._find(factor, name, list(incoming))
        if not isinstance(source, str):
            return jax.nn.log_softmax(incoming[chosen])
        states = list_states(self.structure.variables.sizes, [variable])
        rows = jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]), self.evidence)
        seen = log_factors(states, rows, messages.dtype).T.reshape(incoming.pop(chosen).shape)
        return jax.nn.log_softmax(sum(incoming.values(), seen))

    def summary(self) -> str:
        if self.exact:
            return "exact: the graph has no loop"
        verdict = "converged" if np.all(self.converged) else "NOT converged"
        largest = np.fmax.reduce(np.asarray(self.residual), axis=None, initial=0)
        iterations = np.max(self.num_iterations, initial=0)
        return f"approximate, {verdict} after {iterations:,} iterations; residual {largest:.2g}"

    def _links(self, variable: int) -> Iterator[tuple[int, tuple[str, ...], slice]]:
        """Each of the variable's factors, its scope, and where its message to the variable lies."""
        start, names = 0, self.structure.variables.names
        for wired in self.structure.wiring:
            count = len(wired.factors)
            for size, variables in zip(wired.shape, wired.scopes, strict=True):
                for index in np.flatnonzero(variables == variable).tolist():
                    scope = tuple(names[v] for v in wired.scopes[:, index])
                    yield int(wired.factors[index]), scope, slice(start + index, start + size * count, count)
                start += size * count

    @staticmethod
    def _find(factor: Node, name: Node, links: list[Link]) -> Link:
        if isinstance(factor, tuple | list | set | frozenset):
            found = [link for link in links if set(link[1]) == set(factor)]
        else:
            found = [link for link in links if link[0] == factor]
        if len(found) != 1:
            problem = "several factors on {!r}, so give a position" if found else "no factor {!r}"
            known = listing(f"{number} {scope}" for number, scope in sorted(links)) or "none"
            raise JpgmError(f"message: {name} has {problem.format(factor)}. Its factors are {known}.")
        return found[0]
