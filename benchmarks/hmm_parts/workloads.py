"""Random models, and batches drawn from them."""

import jax
import numpy as np

import jpgm

_SYMBOLS, _DIMS = 32, 4


def make_model(num_states: int, family: str) -> jpgm.HMM:
    rng = np.random.default_rng(0)
    initial = np.full(num_states, 1 / num_states)
    transition = 0.5 * np.eye(num_states) + 0.5 * rng.dirichlet(np.ones(num_states), num_states)
    if family == "left-to-right":
        initial, transition = (
            np.eye(num_states)[0],
            0.92 * np.eye(num_states) + 0.08 * np.eye(num_states, k=1),
        )
        transition[-1, -1] = 1
    if family == "Gaussian":
        shape = (num_states, _DIMS)
        emission = jpgm.Gaussian(rng.normal(size=shape), rng.uniform(0.5, 1.5, shape), "diagonal")
    else:
        emission = jpgm.Categorical(rng.dirichlet(np.ones(_SYMBOLS), num_states))
    return jpgm.HMM(initial, transition, emission)


def make_batch(model: jpgm.HMM, lengths: np.ndarray) -> jpgm.Ragged:
    drawn = np.asarray(model.sample(jax.random.key(0), int(lengths.max()), len(lengths)).observations)
    return jpgm.Ragged.from_list(row[:length] for row, length in zip(drawn, lengths, strict=True))


def mostly_short(count: int) -> np.ndarray:
    lengths = np.clip(np.random.default_rng(0).lognormal(3.7, 1.2, count), 5, 2000).astype(int)
    lengths[0] = 2000
    return lengths
