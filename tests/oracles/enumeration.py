"""Brute force in float64, on the three dicts that define a network. It shares no code with jpgm."""

import itertools

import numpy as np


def joint_table(states, parents, tables):
    names = list(states)
    joint = np.ones([len(states[name]) for name in names])
    for index in itertools.product(*map(range, joint.shape)):
        value = dict(zip(names, index, strict=True))
        for name in names:
            joint[index] *= np.asarray(tables[name])[tuple(value[v] for v in (*parents.get(name, ()), name))]
    return joint


def with_evidence(joint, row, likelihoods=None):
    """Zero what `row` rules out, and scale by the likelihoods, which are keyed by axis."""
    for axis, state in enumerate(row):
        factor = np.ones(joint.shape[axis]) if state < 0 else np.eye(joint.shape[axis])[state]
        factor = factor * (likelihoods or {}).get(axis, 1)
        joint = np.moveaxis(np.moveaxis(joint, axis, -1) * factor, -1, axis)
    return joint


def posterior(joint, axes):
    return np.einsum(joint, list(range(joint.ndim)), list(axes)) / joint.sum()


def all_marginals(joint):
    return np.concatenate([posterior(joint, [axis]) for axis in range(joint.ndim)])
