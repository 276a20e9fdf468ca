"""The optimum of a MaxEnt or a CRF on short sequences, by Newton's method in float64."""

import contextlib
import itertools

import numpy as np
from scipy.special import log_softmax


def optimum(counts, observed, l2, weight=None, linear=0):
    """Minimise -sum of weight * log P(observed) + l2 @ w**2 + linear @ w.

    `counts` is [example, outcome, feature]. Returns the probabilities, the loss and w. Each step is
    solved from the Hessian's square root, in extended precision where the products cancel.
    """
    rows = np.arange(len(counts))
    weight = np.ones(len(rows)) if weight is None else weight
    counts = counts.astype(np.longdouble) - counts[rows, observed][:, None]
    l2 = np.broadcast_to(l2, counts.shape[-1:])

    def evaluate(w):
        logs = log_softmax((counts @ w).astype(float), axis=1)
        return np.exp(logs), float(-weight @ logs[rows, observed] + l2 @ w**2 + np.sum(linear * w))

    w = np.zeros(len(l2), np.longdouble)
    for _ in range(60):
        p, loss = evaluate(w)
        mean = np.einsum("eo,eof->ef", p, counts)
        slope = weight @ mean + 2 * l2 * w + linear
        root = np.sqrt(weight[:, None] * p)[..., None] * (counts - mean[:, None])
        root = np.vstack([root.reshape(-1, len(w)), np.diag(np.sqrt(2 * l2))]).astype(float)
        sizes = np.linalg.norm(root, axis=0) + ~root.any(axis=0)
        inverse = np.linalg.pinv(np.linalg.qr(root / sizes, mode="r"), rcond=1e-12) / sizes[:, None]
        step = inverse @ (whitened := inverse.T @ slope)
        if whitened @ whitened < 1e-11:
            return p, loss, w.astype(float)
        trials = (w - step / 2**k for k in range(20))
        if (w := next((trial for trial in trials if evaluate(trial)[1] <= loss + 1e-9), None)) is None:
            break
    raise ArithmeticError("Newton's method did not converge.")


def maxent(x, labels, l2, bias=True, weight=None):
    """Each row's probabilities at the optimum, and the loss."""
    size, x = labels.max() + 1, np.c_[x, np.ones((len(x), int(bias)))]
    penalty = np.where(np.arange(x.shape[1]) < x.shape[1] - bias, l2, 0).repeat(size)
    counts = np.einsum("rf,ol->rofl", x, np.eye(size)).reshape(len(x), size, -1)
    return optimum(counts, labels, penalty, weight)[:2]


def crf(x, labels, l2, ends=True):
    """The same for x [sequence, time, feature], by listing the paths. `ends` adds start and stop weights."""
    size, time = labels.max() + 1, labels.shape[1]
    paths = np.eye(size)[list(itertools.product(range(size), repeat=time))]
    shared = [np.einsum("pta,ptb->pab", paths[:, :-1], paths[:, 1:]).reshape(len(paths), -1)]
    shared = np.hstack(shared + [paths[:, 0], paths[:, -1]] * ends)
    state = np.einsum("stf,ptl->spfl", x, paths).reshape(len(x), len(paths), -1)
    counts = np.concatenate([state, np.broadcast_to(shared, (len(x), *shared.shape))], axis=-1)
    p, loss, _ = optimum(counts, np.ravel_multi_index(labels.T, [size] * time), l2)
    return np.einsum("sp,ptl->stl", p, paths).reshape(-1, size), loss


def lasso(x, labels, l1, l2):
    """For two labels and a bias: of the optima for each choice of signs, the best that has those signs."""
    found = []
    for signs in map(np.array, itertools.product([-1, 0, 1], repeat=x.shape[1])):
        kept, own = np.c_[x[:, signs != 0], np.ones(len(x))], np.append(signs[signs != 0], 0)
        # With the wrong signs, there may be no optimum.
        with contextlib.suppress(ArithmeticError):
            p, loss, w = optimum(np.stack([0 * kept, kept], axis=1), labels, l2 / 2 * own**2, linear=l1 * own)
            found += [(p, loss)] * bool((w * own >= 0).all())
    return min(found, key=lambda pair: pair[1])
