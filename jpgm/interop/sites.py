"""A Bayesian network as a plain NumPyro model."""

import contextlib
from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpyro
from jaxtyping import Array
from numpyro.distributions import Categorical

from jpgm.core.checks import check_type
from jpgm.core.errors import JpgmError
from jpgm.core.tracing import AnyArray, on_host, value_check
from jpgm.core.types import Label
from jpgm.models.networks.bayes_net import BayesNet


def to_numpyro(net: BayesNet) -> Callable[..., dict[str, Array]]:
    """Write a Bayesian network as a NumPyro model with a categorical site for each variable, by its name.

    The model takes evidence, a dict from variable to a state's name or to ids [rows], and returns all
    state ids. The other variables are marked for enumeration.
    """
    check_type("net", net, BayesNet, "a BayesNet")

    def model(x: Mapping[str, Label | AnyArray] | None = None) -> dict[str, Array]:
        check_type("evidence", x, Mapping | None, "a dict from variable to state")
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


def _as_ids(net: BayesNet, name: str, value: Label | AnyArray) -> Array:
    variables = net.structure.variables
    size = variables.sizes[variables.position(name, "evidence")]
    if isinstance(value, str) or not (variables.vocabulary(name).takes_ids or on_host(value).ndim):
        return jnp.asarray(variables.state_position(name, value, "evidence"))
    ids = on_host(value)
    refusal = JpgmError(
        f"evidence: {name} takes a state's name, or ids from 0 to {size - 1}. "
        "For rows with missing values, use jpgm.to_distribution."
    )
    if ids.dtype.kind not in "iu":
        raise refusal
    _check_range(ids, size, refusal)
    return jnp.asarray(ids)


@value_check
def _check_range(ids: AnyArray, size: int, refusal: JpgmError) -> None:
    if not ((ids >= 0) & (ids < size)).all():
        raise refusal
