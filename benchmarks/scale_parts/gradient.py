"""The gradient of a Gaussian HMM's log density, as NUTS takes it: 1,000 steps and 8 states."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.contrib import funsor
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import potential_energy

import jpgm
from benchmarks.timing import race

COLUMNS = ("model", "µs a gradient", "ratio", "largest difference", "trace and compile s")
_STEPS, _STATES, _CALLS = 1000, 8, 200


def measure(data: Path) -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    truth = jpgm.HMM(
        np.full(_STATES, 1 / _STATES),
        0.9 * np.eye(_STATES) + 0.1 / _STATES,
        jpgm.Gaussian(2.0 * np.arange(_STATES), np.ones(_STATES)),
    )
    x = truth.sample(jax.random.key(0), _STEPS).observations
    shapes = {"initial": _STATES - 1, "transition": (_STATES, _STATES - 1), "mean": _STATES, "scale": _STATES}
    point = {name: jnp.asarray(0.3 * rng.normal(size=shape), float) for name, shape in shapes.items()}
    point["mean"] += 2 * jnp.arange(_STATES)
    energies = {
        "jpgm.to_distribution": functools.partial(potential_energy, _ours, (x,), {}),
        "NumPyro's enumerated scan": functools.partial(
            potential_energy, funsor.enum(_enumerated, -1), (x,), {}, enum=True
        ),
    }
    times = race([functools.partial(_repeated(energy), point) for energy in energies.values()])
    ours, theirs = (np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(own[0])]) for own in times)
    difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
    assert difference < 1e-2
    for name, (_, seconds, compiling) in zip(energies, times, strict=True):
        ratio = f"{times[1][1] / seconds:.1f}x"
        yield [name, f"{seconds / _CALLS * 1e6:,.0f}", ratio, f"{difference:.0e}", f"{compiling:.1f}"]


def _repeated(energy: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """In one compiled loop, where each point depends a little on the last gradient."""

    def step(_: Any, carry: Any) -> Any:
        point = jax.tree.map(lambda at, gradient: at - 1e-9 * gradient, *carry)
        return point, jax.grad(energy)(point)

    return jax.jit(lambda point: jax.lax.fori_loop(0, _CALLS, step, (point, point))[1])


def _priors() -> tuple[Any, ...]:
    ones = jnp.ones(_STATES)
    return (
        numpyro.sample("initial", distributions.Dirichlet(ones)),
        numpyro.sample("transition", distributions.Dirichlet(jnp.outer(ones, ones)).to_event(1)),
        numpyro.sample("mean", distributions.Normal(0 * ones, 10).to_event(1)),
        numpyro.sample("scale", distributions.LogNormal(0 * ones, 1).to_event(1)),
    )


def _ours(x: Any) -> None:
    initial, transition, mean, scale = _priors()
    hmm = jpgm.HMM(initial, transition, jpgm.Gaussian(mean, scale**2))
    numpyro.sample("x", jpgm.to_distribution(hmm, _STEPS), obs=x)


def _enumerated(x: Any) -> None:
    initial, transition, mean, scale = _priors()
    rows = jnp.vstack([transition, initial])

    def step(state: Any, now: Any) -> tuple[Any, None]:
        state = numpyro.sample("z", distributions.Categorical(rows[state]), infer={"enumerate": "parallel"})
        numpyro.sample("x", distributions.Normal(mean[state], scale[state]), obs=now)
        return state, None

    scan(step, _STATES, x)
