"""One model and batch in each library. Every task returns what is compared."""

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import CategoricalHMM, DiagonalGaussianHMM
from hmmlearn import hmm as hmmlearn

import jpgm

ITERATIONS = 10


class Jpgm:
    def __init__(self, model: jpgm.HMM, batch: jpgm.Ragged) -> None:
        self.model, self.batch = model, batch

    def marginals(self) -> jax.Array:
        return self.model.marginals(self.batch).values

    def viterbi(self) -> jax.Array:
        return self.model.mode(self.batch).values

    def baum_welch(self) -> np.ndarray:
        return jpgm.fit_em(self.model, self.batch, max_iterations=ITERATIONS).model.transition


class Hmmlearn:
    def __init__(self, model: jpgm.HMM, batch: jpgm.Ragged) -> None:
        self.model, self.lengths = model, batch.lengths
        self.x = batch.values[:, None] if batch.values.ndim == 1 else batch.values.astype(float)

    def marginals(self) -> np.ndarray:
        return self._build().predict_proba(self.x, self.lengths)

    def viterbi(self) -> np.ndarray:
        return self._build().predict(self.x, self.lengths)

    def baum_welch(self) -> np.ndarray:
        return self._build().fit(self.x, self.lengths).transmat_

    def _build(self) -> hmmlearn.BaseHMM:
        model, emission = self.model, self.model.emission
        # Scaling is its fastest, but can underflow where transitions are zero.
        implementation = "scaling" if model.transition.all() else "log"
        options = {"init_params": "", "n_iter": ITERATIONS, "tol": -np.inf, "implementation": implementation}
        if isinstance(emission, jpgm.Categorical):
            peer = hmmlearn.CategoricalHMM(model.num_states, n_features=emission.probs.shape[1], **options)
            peer.emissionprob_ = emission.probs
        else:
            peer = hmmlearn.GaussianHMM(model.num_states, "diag", covars_prior=0, **options)
            peer.means_, peer.covars_ = emission.mean, emission.covariance
        peer.startprob_, peer.transmat_ = model.initial, model.transition
        return peer


class Dynamax:
    """Under one `jit` and `vmap`, with its priors turned off and the data already on the device."""

    def __init__(self, model: jpgm.HMM, batch: jpgm.Ragged) -> None:
        emission, size = model.emission, model.num_states
        flat = {"initial_probs_concentration": 1 + 1e-6, "transition_matrix_concentration": 1 + 1e-6}
        if isinstance(emission, jpgm.Categorical):
            symbols = emission.probs.shape[1]
            peer = CategoricalHMM(size, 1, symbols, emission_prior_concentration=1 + 1e-6, **flat)
            given = {"emission_probs": emission.probs[:, None]}
        else:
            weak = {"emission_prior_concentration": 1e-6, "emission_prior_scale": 1e-6}
            peer = DiagonalGaussianHMM(size, emission.mean.shape[1], **weak, **flat)
            given = {"emission_means": emission.mean, "emission_scale_diags": np.sqrt(emission.covariance)}
        given |= {"initial_probs": model.initial, "transition_matrix": model.transition}
        self.params, properties = peer.initialize(**jax.tree.map(jnp.asarray, given))
        self.x = jnp.asarray(batch.values.reshape(len(batch), batch.lengths[0], -1))

        def iterate(params: object, x: jax.Array) -> object:
            statistics, _ = jax.vmap(peer.e_step, (None, 0))(params, x)
            return peer.m_step(
                params, properties, statistics, peer.initialize_m_step_state(params, properties)
            )[0]

        self._iterate = jax.jit(iterate)
        self._smooth = jax.jit(jax.vmap(lambda params, x: peer.smoother(params, x).smoothed_probs, (None, 0)))
        self._decode = jax.jit(jax.vmap(peer.most_likely_states, (None, 0)))

    def marginals(self) -> jax.Array:
        return self._smooth(self.params, self.x)

    def viterbi(self) -> jax.Array:
        return self._decode(self.params, self.x)

    def baum_welch(self) -> jax.Array:
        params = self.params
        for _ in range(ITERATIONS):
            params = self._iterate(params, self.x)
        return params.transitions.transition_matrix
