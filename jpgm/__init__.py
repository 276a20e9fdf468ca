"""Probabilistic graphical models in pure-functional JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jpgm.bridges.compare import compare as compare
    from jpgm.bridges.comparison import Comparison as Comparison
    from jpgm.bridges.distribution import to_distribution as to_distribution
    from jpgm.bridges.sites import to_numpyro as to_numpyro
    from jpgm.bridges.unrolling import to_network as to_network
    from jpgm.classifiers.maxent import MaxEnt as MaxEnt
    from jpgm.core.chunks import Chunks as Chunks
    from jpgm.core.errors import ImpossibleEvidenceError as ImpossibleEvidenceError
    from jpgm.core.errors import JpgmError as JpgmError
    from jpgm.core.errors import JpgmWarning as JpgmWarning
    from jpgm.core.errors import TooLargeError as TooLargeError
    from jpgm.data.counts import WordCounts as WordCounts
    from jpgm.data.ragged import Ragged as Ragged
    from jpgm.data.results import Marginals as Marginals
    from jpgm.data.results import SampledMarginals as SampledMarginals
    from jpgm.data.sparse import Sparse as Sparse
    from jpgm.data.text.tokeniser import Tokeniser as Tokeniser
    from jpgm.emissions.base import Emission as Emission
    from jpgm.emissions.bernoulli import Bernoulli as Bernoulli
    from jpgm.emissions.categorical import Categorical as Categorical
    from jpgm.emissions.columns import Columns as Columns
    from jpgm.emissions.gaussian import Gaussian as Gaussian
    from jpgm.emissions.multinomial import Multinomial as Multinomial
    from jpgm.emissions.poisson import Poisson as Poisson
    from jpgm.io.checkpoints import checkpoints as checkpoints
    from jpgm.io.examples import example as example
    from jpgm.io.models import load as load
    from jpgm.io.models import save as save
    from jpgm.io.word_counts import read_counts as read_counts
    from jpgm.learning.em import fit_em as fit_em
    from jpgm.learning.fit import Fit as Fit
    from jpgm.learning.fit import FitInterrupted as FitInterrupted
    from jpgm.learning.fit import Prior as Prior
    from jpgm.learning.gradient import fit_gradient as fit_gradient
    from jpgm.learning.scaling import fit_iis as fit_iis
    from jpgm.mixtures.density import GaussianDensity as GaussianDensity
    from jpgm.mixtures.kmeans import KMeans as KMeans
    from jpgm.mixtures.mixture import Mixture as Mixture
    from jpgm.mixtures.naive_bayes import NaiveBayes as NaiveBayes
    from jpgm.mixtures.selection import Selection as Selection
    from jpgm.networks.bayes_net import BayesNet as BayesNet
    from jpgm.networks.beliefs import Beliefs as Beliefs
    from jpgm.networks.gibbs_kernel import GibbsKernel as GibbsKernel
    from jpgm.networks.markov_net import MarkovNet as MarkovNet
    from jpgm.networks.methods import BeliefPropagation as BeliefPropagation
    from jpgm.networks.methods import ForwardSampling as ForwardSampling
    from jpgm.networks.methods import Gibbs as Gibbs
    from jpgm.networks.methods import IteratedConditionalModes as IteratedConditionalModes
    from jpgm.networks.methods import JunctionTree as JunctionTree
    from jpgm.networks.methods import LikelihoodWeighting as LikelihoodWeighting
    from jpgm.networks.methods import VariableElimination as VariableElimination
    from jpgm.networks.priors import BDeu as BDeu
    from jpgm.networks.priors import Dirichlet as Dirichlet
    from jpgm.runtime.devices import spread as spread
    from jpgm.sequences.arc_hmm import ArcHMM as ArcHMM
    from jpgm.sequences.crf import CRF as CRF
    from jpgm.sequences.crf_inputs import Features as Features
    from jpgm.sequences.hmm import HMM as HMM
    from jpgm.sequences.markov_chain import MarkovChain as MarkovChain
    from jpgm.sequences.tagger import Tagger as Tagger
    from jpgm.topics.fit import TopicFit as TopicFit
    from jpgm.topics.kernel import TopicKernel as TopicKernel
    from jpgm.topics.lda import LDA as LDA
    from jpgm.topics.proportions import Proportions as Proportions

# Each name is imported on first use, so that `jpgm --help` does not wait for JAX.
_PUBLIC = {
    "bridges.compare": ["compare"],
    "bridges.comparison": ["Comparison"],
    "bridges.distribution": ["to_distribution"],
    "bridges.sites": ["to_numpyro"],
    "bridges.unrolling": ["to_network"],
    "classifiers.maxent": ["MaxEnt"],
    "core.chunks": ["Chunks"],
    "runtime.devices": ["spread"],
    "core.errors": ["ImpossibleEvidenceError", "JpgmError", "JpgmWarning", "TooLargeError"],
    "data.ragged": ["Ragged"],
    "data.results": ["Marginals", "SampledMarginals"],
    "data.sparse": ["Sparse"],
    "emissions.base": ["Emission"],
    "emissions.bernoulli": ["Bernoulli"],
    "emissions.categorical": ["Categorical"],
    "emissions.columns": ["Columns"],
    "emissions.gaussian": ["Gaussian"],
    "emissions.multinomial": ["Multinomial"],
    "emissions.poisson": ["Poisson"],
    "data.text.tokeniser": ["Tokeniser"],
    "io.checkpoints": ["checkpoints"],
    "io.examples": ["example"],
    "io.models": ["load", "save"],
    "io.word_counts": ["read_counts"],
    "learning.em": ["fit_em"],
    "learning.fit": ["Fit", "FitInterrupted", "Prior"],
    "learning.gradient": ["fit_gradient"],
    "learning.scaling": ["fit_iis"],
    "mixtures.density": ["GaussianDensity"],
    "mixtures.kmeans": ["KMeans"],
    "mixtures.mixture": ["Mixture"],
    "mixtures.naive_bayes": ["NaiveBayes"],
    "mixtures.selection": ["Selection"],
    "networks.bayes_net": ["BayesNet"],
    "networks.beliefs": ["Beliefs"],
    "networks.gibbs_kernel": ["GibbsKernel"],
    "networks.markov_net": ["MarkovNet"],
    "networks.methods": [
        "BeliefPropagation",
        "ForwardSampling",
        "Gibbs",
        "IteratedConditionalModes",
        "JunctionTree",
        "LikelihoodWeighting",
        "VariableElimination",
    ],
    "networks.priors": ["BDeu", "Dirichlet"],
    "sequences.arc_hmm": ["ArcHMM"],
    "sequences.crf": ["CRF"],
    "sequences.crf_inputs": ["Features"],
    "sequences.hmm": ["HMM"],
    "sequences.markov_chain": ["MarkovChain"],
    "sequences.tagger": ["Tagger"],
    "data.counts": ["WordCounts"],
    "topics.fit": ["TopicFit"],
    "topics.kernel": ["TopicKernel"],
    "topics.lda": ["LDA"],
    "topics.proportions": ["Proportions"],
}
_MODULES = {"chain": "chain", "plot": "plot", "uai": "io.uai"}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"jpgm.{_MODULES[name]}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'jpgm' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"jpgm.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
