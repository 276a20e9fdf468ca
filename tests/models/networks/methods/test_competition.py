"""The instances of the UAI 2014 competition. `benchmarks/fields.py` also runs the four that take longest."""

import math

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jpgm

QUICK = [
    "Alchemy_11",
    "CSP_12",
    "Grids_11",
    "Grids_12",
    "Pedigree_11",
    "Promedus_11",
    "Promedus_24",
    "Segmentation_11",
]


def instance(path):
    net = jpgm.load(path)
    return net, jpgm.uai.read_evidence(f"{path}.evid", net)


@pytest.mark.parametrize("name", QUICK)
def test_published_marginals_and_partitions(data_folder, name):
    path = data_folder / f"uai/{name}.uai"
    net, x = instance(path)
    assert_allclose(net.marginals(x).array, jpgm.uai.read_marginals(f"{path}.MAR", net).array, atol=1e-4)
    with jax.enable_x64():
        double = float(instance(path)[0].log_partition(x))
    assert f"{double / math.log(10):.6g}" == path.with_suffix(".uai.PR").read_text().split()[-1]
    assert_allclose(net.log_partition(x), double, rtol=1e-6)


@pytest.mark.parametrize(("name", "optimum"), [("Promedas_70", -4.121582), ("Segmentation_13", -21.653378)])
def test_modes_are_the_optima(data_folder, name, optimum):
    net, x = instance(data_folder / f"uai/map/{name}.uai")
    assert_allclose(-net.energy(net.mode(x)) / np.log(10), optimum, rtol=1e-6)
