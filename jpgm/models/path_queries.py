"""The queries on paths that generative chains and CRFs share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array
from jaxtyping import PRNGKeyArray

from jpgm.core.errors import JpgmError
from jpgm.core.pytree import Pytree, static
from jpgm.core.tracing import on_host
from jpgm.data.categories import to_ids
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.data.results import annotation
from jpgm.data.schema import Schema
from jpgm.data.vocabulary import Vocabulary, numbers_or_ids
from jpgm.inference.chain.queries import BestPaths, Chains
from jpgm.runtime.streams import streaming

if TYPE_CHECKING:
    import pandas as pd


class PathQueries(Pytree):
    """`x` is one sequence or a `Ragged` batch. `hidden` gives any known states, -1 or None elsewhere."""

    state_names: Vocabulary | None = static()
    schema: Schema

    @streaming
    def marginals(self, x: Any, *, hidden: Any = None) -> Any:
        """P(state at t | all of x), as [time, states]."""
        return self.chains(x, hidden).marginals()

    @streaming
    def pair_marginals(self, x: Any, *, hidden: Any = None) -> Any:
        """P(state at t, state at t + 1 | all of x), as [time - 1, states, states]."""
        return self.chains(x, hidden).pair_marginals()

    @streaming
    def mode(self, x: Any, *, hidden: Any = None) -> Any:
        """The most probable state path (Viterbi)."""
        return self._named_like(x, self.chains(x, hidden).viterbi())

    @streaming
    def posterior_decode(self, x: Any, *, hidden: Any = None) -> Any:
        """The most probable state at each step. Together they may be an impossible path."""
        return self._named_like(x, self.chains(x, hidden).posterior_decode())

    def n_best(self, x: Any, n: int, *, hidden: Any = None) -> BestPaths | list[BestPaths]:
        """The n most probable paths as ids, with their scores; for an HMM, log P(x and path)."""
        return self._n_best(self.chains(x, hidden), n)

    @streaming
    def entropy(self, x: Any, *, hidden: Any = None) -> Array:
        """The entropy of the posterior over paths, in nats."""
        return self.chains(x, hidden).entropy()

    def sample_posterior(
        self, key: PRNGKeyArray, x: Any, num_samples: int | None = None, *, hidden: Any = None
    ) -> Any:
        """Paths of state ids given x: [time], or [num_samples, time]. In a batch, time comes first."""
        return self._as_drawn(self.chains(x, hidden).sample(key, num_samples))

    def annotate(self, x: Any, *, hidden: Any = None) -> "pd.DataFrame":
        """For each step, on the index of x and in its order: "mode", then the probability of each state."""
        chains = self.chains(x, hidden)
        path, shares = (getattr(found, "values", found) for found in (chains.viterbi(), chains.marginals()))
        steps = self.steps(x)
        # An ArcHMM's symbol goes with the state that it leads into.
        own = np.delete(np.arange(len(path)), chains.x.layout.starts[chains.x.lengths > steps.lengths])
        table = annotation(self.state_names, on_host(path)[own], on_host(shares)[own])
        return steps.source.labelled(table, steps.layout, chains.batched)

    def decode(self, paths: Any) -> Any:
        """Turn state ids into labels."""
        names = self.state_names
        if names is None:
            raise JpgmError("paths: this model's states have no names.")
        ids = paths.values if isinstance(paths, Ragged) else paths
        if names.is_numeric:
            shape = np.shape(ids)
            ids = to_ids("paths", as_ragged("paths", np.ravel(ids)), names, len(names.names)).reshape(shape)
        return (
            paths.replace(values=names.decode(ids))
            if isinstance(paths, Ragged)
            else names.decode(ids).tolist()
        )

    def chains(self, x: Any, hidden: Any = None) -> Chains:
        """Check and encode the data for the engine."""
        raise NotImplementedError

    def steps(self, x: Any) -> Ragged:
        """The observations as a batch, with the columns in the model's order."""
        return self.schema.steps(x)

    def _named_like(self, x: Any, paths: Any) -> Any:
        """A most probable path. Numbers and booleans always stand for themselves."""
        if not (self.state_names and self.state_names.is_numeric):
            return paths
        return each_step(self.state_names.decode, paths)

    def _n_best(self, chains: Chains, n: int) -> BestPaths | list[BestPaths]:
        found = chains.n_best(n)
        if isinstance(found, list):
            return [best._replace(paths=self._as_drawn(best.paths)) for best in found]
        return found._replace(paths=self._as_drawn(found.paths))

    def _as_drawn(self, paths: Any) -> Any:
        return each_step(functools.partial(numbers_or_ids, self.state_names), paths)


def each_step(function: Callable[[Any], Any], steps: Any) -> Any:
    return steps.replace(values=function(steps.values)) if isinstance(steps, Ragged) else function(steps)
