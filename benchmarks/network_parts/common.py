"""Cases, timing and the peer's copy of a network."""

import gzip
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyagrum

import jpgm


def make_cases(net: jpgm.BayesNet, count: int, seed: int = 0) -> np.ndarray:
    """Forward samples, each with its own random fifth of the variables observed."""
    rows = np.array(net.sample(jax.random.key(seed), count))
    ranks = np.random.default_rng(seed).random(rows.shape).argsort(axis=1)
    return np.where(ranks < round(len(net.variables) / 5), rows, -1)


def by_name(net: jpgm.BayesNet, row: np.ndarray) -> dict[str, str]:
    return {
        name: net.states[name][state] for name, state in zip(net.variables, row, strict=True) if state >= 0
    }


def unzip(path: Path, folder: str) -> Path:
    plain = Path(folder) / path.stem
    plain.write_bytes(gzip.decompress(path.read_bytes()))
    return plain


def load_in_pyagrum(path: Path) -> pyagrum.BayesNet:
    """Read the file with pyAgrum's own parser, which needs plainer state names than child.bif has."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            return pyagrum.loadBN(str(unzip(path, folder)))
        except pyagrum.GumException:
            net = jpgm.load(path)
            states = {name: [f"s{i}" for i in range(len(names))] for name, names in net.states.items()}
            jpgm.save(jpgm.BayesNet.from_tables(states, net.parents, net.tables), f"{folder}/renamed.bif")
            return pyagrum.loadBN(f"{folder}/renamed.bif")


def pyagrum_marginals(engine: Any, names: tuple[str, ...], row: np.ndarray) -> np.ndarray:
    engine.setEvidence({name: state for name, state in zip(names, row.tolist(), strict=True) if state >= 0})
    engine.makeInference()
    return np.concatenate([engine.posterior(name).toarray() for name in names])
