"""EM on 5,000 rows of alarm with a fifth of the cells missing, against pyAgrum's BNLearner."""

import os
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pyagrum

import jpgm
from benchmarks.network_parts.common import load_in_pyagrum
from benchmarks.timing import race, timed
from tests.datasets import alarm_rows

COLUMNS = ("learner", "iterations", "ms an iteration", "ratio", "train", "test", "compile s")


def measure(data: Path) -> Iterator[list[str]]:
    alarm, network = (
        jpgm.load(data / "networks/alarm.bif.gz"),
        load_in_pyagrum(data / "networks/alarm.bif.gz"),
    )
    train, test = alarm_rows(alarm, 0, 5000)[1], alarm_rows(alarm, 1, 20_000)[0]
    frame = alarm.decode(train)
    [(fit, seconds, compiling)] = race([lambda: jpgm.BayesNet.fit(jax.random.key(0), frame, alarm)])
    runs = [_run_peer(frame, network, threads) for threads in {1, os.cpu_count() or 1}]
    learnt, iterations, peer_each = min(runs, key=lambda run: run[-1])
    tables = {
        name: learnt.cpt(name).reorganize([name, *reversed(parents)]).toarray()
        for name, parents in alarm.parents.items()
    }
    peer, each = (
        jpgm.BayesNet.from_tables(alarm.states, alarm.parents, tables),
        seconds / (len(fit.history) - 1),
    )

    def scores(net: jpgm.BayesNet) -> list[str]:
        return [f"{np.mean(net.log_prob(rows), dtype=float):.5f}" for rows in (train, test)]

    timing = f"{each * 1e3:.1f}", f"{peer_each / each:.0f}x"
    yield ["jpgm", str(len(fit.history) - 1), *timing, *scores(fit.model), f"{compiling:.1f}"]
    yield ["pyAgrum", str(iterations), f"{peer_each * 1e3:,.0f}", "-", *scores(peer), "-"]


def _run_peer(
    frame: pd.DataFrame, network: pyagrum.BayesNet, threads: int
) -> tuple[pyagrum.BayesNet, int, float]:
    """Each pass over the data counts as an iteration, the one that only scores the start included."""
    learner = pyagrum.BNLearner(frame.astype(object).fillna("?"), network, ["?"])
    learner.setNumberOfThreads(threads)
    learner.useSmoothingPrior(1)
    learner.useEMWithDiffCriterion(1e-9)
    learner.EMsetMaxIter(3)
    learnt, seconds = timed(learner.learnParameters, network.dag(), False)
    return learnt, learner.EMnbrIterations(), seconds / (learner.EMnbrIterations() + 1)
