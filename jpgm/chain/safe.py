"""Forward-backward on wide numbers, which lose no state however unlikely it becomes."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jpgm.chain.in_time import Algebra
from jpgm.chain.scores import (
    PerState,
    PerStep,
    Scores,
    per_lane,
    previous,
    scan_chain,
    scan_in_time,
    shift_max_to_zero,
)
from jpgm.core import wide
from jpgm.core.wide import Wide

_PAIRS_AT_ONCE = 2**18


def forward(scores: Scores) -> tuple[PerState, PerStep]:
    alpha, log_sums = messages_forward(scores)
    return _shares(alpha, -1), log_sums


def log_normalisers(scores: Scores) -> PerStep:
    return messages_forward(scores)[1]


def smooth(scores: Scores) -> tuple[PerState, Float[Array, "state state"], PerStep]:
    (alpha, log_sums), (beta, _) = messages_forward(scores), messages_backward(scores)
    steps, lanes, states = scores.evidence.shape
    block = max(_PAIRS_AT_ONCE // (lanes * states**2), 1)

    def cut(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -steps % block)] + [(0, 0)] * (array.ndim - 1))
        return padded.reshape(-1, block, *array.shape[1:])

    def count(parts: tuple[Wide, Array | None, Wide]) -> Array:
        behind, transition, ahead = parts
        return _pairs(behind, scores.transition if transition is None else transition, ahead).sum(axis=(0, 1))

    parts = (_behind(scores, alpha), scores.transition if scores.varies else None, _ahead(scores, beta))
    counts = count(parts) if steps <= block else lax.map(count, jax.tree.map(cut, parts)).sum(axis=0)
    return _shares(wide.multiply(alpha, beta), -1), counts, log_sums


def pair_marginals(scores: Scores) -> tuple[Float[Array, "time lane state state"], PerState, PerStep]:
    """Return P(z[t - 1], z[t]), which is zero at a restart; the marginals; and the log normalisers."""
    (alpha, log_sums), (beta, _) = messages_forward(scores), messages_backward(scores)
    pairs = _pairs(_behind(scores, alpha), scores.transition, _ahead(scores, beta))
    return pairs, _shares(wide.multiply(alpha, beta), -1), log_sums


def messages_forward(scores: Scores) -> tuple[Wide, PerStep]:
    """Return alpha, normalised at each step, and the log normalisers."""
    evidence, top = scores.entering()

    # Recomputing the step saves storing states x states numbers a step for the gradient.
    @jax.checkpoint
    def step(alpha: Wide, transition: Wide, now: tuple[Wide, Array]) -> tuple[Wide, tuple[Wide, Array]]:
        alpha, log_sum = _normalised(wide.multiply(_one_where(now[1], _times(alpha, transition)), now[0]))
        return alpha, (alpha, log_sum)

    def matrix(transition: Wide, now: tuple[Wide, Array]) -> Wide:
        return wide.multiply(_one_where(now[1], _per_lane(transition)), Wide(*(x[:, None] for x in now[0])))

    alpha, log_sums = _scan(step, matrix, scores, scores.transition, evidence)
    return alpha, log_sums + top


def messages_backward(scores: Scores) -> tuple[Wide, PerStep]:
    """Return beta up to a factor a step, and the log of what each step takes out of those before it."""
    evidence, top = scores.entering()

    @jax.checkpoint
    def step(beta: Wide, transition: Wide, now: tuple[Wide, Array]) -> tuple[Wide, tuple[Wide, Array]]:
        earlier, log_sum = _normalised(_times(wide.multiply(beta, now[0]), transition))
        return _one_where(now[1], earlier), (beta, log_sum)

    def matrix(transition: Wide, now: tuple[Wide, Array]) -> Wide:
        return _one_where(
            now[1], wide.multiply(Wide(*(x[:, :, None] for x in now[0])), _per_lane(transition))
        )

    beta, log_sums = _scan(step, matrix, scores, scores.transition.mT, evidence, reverse=True)
    return beta, jnp.where(scores.restart, 0, log_sums + top)


def advance(
    alpha: Wide, transition: Array, evidence: Float[Array, "lane state"]
) -> tuple[Wide, Array, Array]:
    """One step by itself: the new alpha, the filtered distribution, and the log normaliser."""
    evidence, top = shift_max_to_zero(evidence)
    alpha, log_sum = _normalised(
        wide.multiply(_times(alpha, wide.from_log(transition)), wide.from_log(evidence))
    )
    filtered = wide.ratio(alpha, wide.add_along(alpha, -1))
    return alpha, filtered, log_sum + top


def _ones(scores: Scores) -> Wide:
    return wide.from_log(jnp.zeros_like(scores.evidence[0]))


def _one_where(restart: Array, x: Wide) -> Wide:
    restart = restart.reshape(-1, *[1] * (x.mantissa.ndim - 1))
    return Wide(jnp.where(restart, 1, x.mantissa), jnp.where(restart, 0, x.exponent))


def _per_lane(transition: Wide) -> Wide:
    return Wide(*map(per_lane, transition))


def _scan(
    step: Any, matrix: Any, scores: Scores, transition: Array, evidence: Array, reverse: bool = False
) -> Any:
    moves, inputs = wide.from_log(transition), (wide.from_log(evidence), scores.restart)
    if not scores.is_parallel:
        return scan_chain(step, _ones(scores), moves, scores.varies, inputs, reverse)
    algebra = Algebra(_product, lambda carry, product: _normalised(_times(carry, product))[0])
    return scan_in_time(step, matrix, algebra, _ones(scores), scores, moves, inputs, reverse)


def _product(a: Wide, b: Wide) -> Wide:
    """Up to a power of two, so that the exponents stay whole numbers in float32."""
    terms = wide.multiply(Wide(*(x[..., None] for x in a)), Wide(*(x[..., None, :, :] for x in b)))
    mantissa, exponent = (x[..., 0, :] for x in wide.add_along(terms, -2))
    return Wide(mantissa, shift_max_to_zero(exponent, (-2, -1))[0])


def _times(vectors: Wide, transition: Wide) -> Wide:
    terms = wide.multiply(Wide(*(x[:, :, None] for x in vectors)), _per_lane(transition))
    return Wide(*(x[:, 0] for x in wide.add_along(terms, 1)))


def _normalised(x: Wide) -> tuple[Wide, Array]:
    total = wide.add_along(x, -1)
    zero = total.mantissa == 0
    shares = Wide(
        x.mantissa / jnp.where(zero, 1, total.mantissa), x.exponent - jnp.where(zero, 0, total.exponent)
    )
    return wide.tidy(shares), wide.to_log(total)[..., 0]


def _shares(x: Wide, axis: int | tuple[int, ...]) -> Array:
    total = wide.add_along(x, axis)
    return jnp.where(total.mantissa == 0, 0, wide.ratio(x, total))


def _behind(scores: Scores, alpha: Wide) -> Wide:
    restart = scores.restart[..., None]
    return Wide(
        jnp.where(restart, 0, previous(alpha.mantissa)),
        jnp.where(restart, -jnp.inf, previous(alpha.exponent)),
    )


def _ahead(scores: Scores, beta: Wide) -> Wide:
    return wide.multiply(beta, wide.from_log(scores.entering()[0]))


def _pairs(behind: Wide, transition: Array, ahead: Wide) -> Float[Array, "time lane state state"]:
    outer = wide.multiply(Wide(*(x[..., :, None] for x in behind)), Wide(*(x[..., None, :] for x in ahead)))
    return _shares(
        wide.multiply(
            outer,
            wide.from_log(jnp.broadcast_to(transition, (1,) * (4 - transition.ndim) + transition.shape)),
        ),
        (-2, -1),
    )
