"""The two Dirichlet priors, with a value for each topic."""

import numpy as np
from jaxtyping import Float

from jpgm.core.checks import as_real_array, check_count
from jpgm.core.errors import JpgmError, TooLargeError
from jpgm.core.types import Numbers

MOST_TOPICS = 10_000
# Products of two priors and a total must stay within float32.
_LEAST, _MOST = 1e-10, 1e8

PerTopic = Float[np.ndarray, " topic"]


def check_priors(num_topics: int, alpha: Numbers, eta: Numbers) -> tuple[PerTopic, PerTopic]:
    count = check_count("num_topics", num_topics)
    if count > MOST_TOPICS:
        raise TooLargeError(f"num_topics: it is {count:,}; the limit is {MOST_TOPICS:,}.")
    return _per_topic("alpha", alpha, count), _per_topic("eta", eta, count)


def _per_topic(name: str, value: Numbers, count: int) -> PerTopic:
    prior = as_real_array(name, value)
    if prior.shape not in ((), (count,)):
        raise JpgmError(
            f"{name}: expected one number, or {count}, one a topic; got the shape {list(prior.shape)}."
        )
    if (outside := prior[~((prior >= _LEAST) & (prior <= _MOST))]).size:
        raise JpgmError(f"{name}: expected values from {_LEAST:g} to {_MOST:g}, got {outside[0]:g}.")
    return np.full(count, prior)
