"""The queries on paths that generative chains and CRFs share."""

from typing import Any

from jax import Array
from jaxtyping import PRNGKeyArray

from jpgm.chain.queries import BestPaths, Chains
from jpgm.core.errors import JpgmError
from jpgm.core.layout import Layout
from jpgm.core.pytree import Pytree, static
from jpgm.data.ragged import Ragged, as_ragged
from jpgm.data.vocabulary import Vocabulary, to_names
from jpgm.runtime.streams import streaming


class PathQueries(Pytree):
    """`x` is one sequence or a `Ragged` batch. `hidden` gives any known states, -1 or None elsewhere."""

    state_names: Vocabulary | None = static()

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
        return self.chains(x, hidden).n_best(n)

    @streaming
    def entropy(self, x: Any, *, hidden: Any = None) -> Array:
        """The entropy of the posterior over paths, in nats."""
        return self.chains(x, hidden).entropy()

    def sample_posterior(
        self, key: PRNGKeyArray, x: Any, num_samples: int | None = None, *, hidden: Any = None
    ) -> Any:
        """Paths of state ids given x: [time], or [num_samples, time]. In a batch, time comes first."""
        return self.chains(x, hidden).sample(key, num_samples)

    def decode(self, paths: Any) -> Any:
        """Turn state ids into names."""
        if self.state_names is None:
            raise JpgmError("paths: this model's states have no names.")
        if isinstance(paths, Ragged):
            return Ragged(to_names(paths.values, self.state_names), paths.layout)
        return to_names(paths, self.state_names).tolist()

    def chains(self, x: Any, hidden: Any = None) -> Chains:
        """Check and encode the data for the engine."""
        raise NotImplementedError

    def _named_like(self, x: Any, paths: Any) -> Any:
        raise NotImplementedError


def aligned(hidden: Any, layout: Layout) -> Ragged:
    """Check that there is an entry for each step. For a batch, a plain list of sequences will do."""
    nested = (
        (isinstance(hidden, list) or (hasattr(hidden, "iloc") and hidden.ndim == 1))
        and len(hidden)
        and all(hasattr(row, "__len__") and not isinstance(row, str) for row in hidden)
    )
    known = Ragged.from_list(hidden) if nested else as_ragged("hidden", hidden)
    if len(known) != len(layout.lengths):
        raise JpgmError(f"hidden: it has {len(known)} sequences, and x has {len(layout.lengths)}.")
    if known.layout != layout:
        at = int((known.lengths != layout.lengths).argmax())
        raise JpgmError(
            f"hidden: expected a state for each step; sequence {at} has {layout.lengths[at]} steps "
            f"and {known.lengths[at]} states."
        )
    return known
