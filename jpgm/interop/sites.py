"""A Bayesian network as a plain NumPyro model."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.distributions import Categorical

from jpgm.core.errors import JpgmError
from jpgm.core.tracing import has_tracers, on_host
from jpgm.models.networks.bayes_net import BayesNet


def to_numpyro(net: BayesNet) -> Callable[..., dict[str, Array]]:
    """A model with a categorical site for each variable, under its name, that returns all their state ids.

    Its argument is evidence: a dict from variable to a state's name, or to ids. The rest are marked
    for enumeration.
    """
    if not isinstance(net, BayesNet):
        raise JpgmError(f"net: expected a BayesNet, got a {type(net).__name__}.")

    def model(x: Mapping[str, Any] | None = None) -> dict[str, Array]:
        if not isinstance(x, Mapping | None):
            raise JpgmError(f"evidence: expected a dict from variable to state, got a {type(x).__name__}.")
        observed = {name: _as_ids(net, name, value) for name, value in (x or {}).items()}
        shapes = {ids.shape for ids in observed.values()} - {()}
        if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
            raise JpgmError("evidence: its arrays must be vectors of one length, with an id for each row.")
        with numpyro.plate("evidence rows", *shapes.pop(), dim=-1) if shapes else contextlib.nullcontext():
            return _sites(net, observed)

    return model


def _sites(net: BayesNet, observed: Mapping[str, Array]) -> dict[str, Array]:
    states: dict[str, Array] = {}
    for name in (net.variables[position] for position in net.structure.parents_first):
        logits = jnp.asarray(net.log_tables[name])[tuple(states[parent] for parent in net.parents[name])]
        infer = {} if name in observed else {"enumerate": "parallel"}
        site = Categorical(logits=logits, validate_args=False)
        states[name] = numpyro.sample(name, site, obs=observed.get(name), infer=infer)
    return states


def _as_ids(net: BayesNet, name: str, value: Any) -> Array:
    variables = net.structure.variables
    size = variables.sizes[variables.position(name, "evidence")]
    if isinstance(value, str) or not (variables.vocabulary(name).takes_ids or np.ndim(value)):
        return jnp.asarray(variables.state_position(name, value, "evidence"))
    ids = on_host(value)
    if ids.dtype.kind not in "iu" or not (has_tracers(ids) or ((ids >= 0) & (ids < size)).all()):
        raise JpgmError(
            f"evidence: {name} takes a state's name, or ids from 0 to {size - 1}. "
            "For rows with blanks, use jpgm.to_distribution."
        )
    return jnp.asarray(ids)
