"""What a model gives the drivers: its E-step, M-step and log prior, and a way to read its data."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar, cast

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from jpgm.core.errors import NoDataError
from jpgm.core.namespace import map_first_axis, namespace, stacked
from jpgm.core.pytree import Pytree
from jpgm.core.tracing import float_dtype
from jpgm.data.samples import Given
from jpgm.learning.fit import Model
from jpgm.learning.problem import Problem
from jpgm.runtime.compiling import compiled, on_numpy, suits_numpy
from jpgm.runtime.datasets import Dataset
from jpgm.runtime.executor import Chunked
from jpgm.runtime.rows import ChunkedRows
from jpgm.runtime.streams import Streams

# Terms that add up to a log-likelihood. The host adds them, in float64.
Terms = Float[Array, " term"]

_WORK_PER_PARAMETER = 16


class TrainingData(Protocol):
    """One part of the data, checked and ready for the executor."""

    @property
    def size(self) -> float:
        """The number of observations."""

    def chunks(self, count: int, /) -> Chunked[Any] | ChunkedRows:
        """Cut to suit this many models at a time."""


Data = TypeVar("Data", bound=TrainingData)


class Learner(Generic[Model, Data], Pytree):
    """How one kind of model learns. Its fields are the options of a fit, such as priors.

    The first five methods are pure functions of one model. The rest run on the host, and those that take
    `models` get several starts, stacked along a first axis.
    """

    # Gains are judged over this many iterations.
    window: ClassVar[int] = 10
    # With -1, a fit's history shows the objective as a loss.
    sign: ClassVar[int] = 1
    # Of several starts, only the best after this many iterations go on. With None, all run to the end.
    trial_iterations: ClassVar[int | None] = 40

    def e_step(self, model: Model, chunk: PyTree) -> tuple[Terms, PyTree]:
        """The log-likelihood and the expected sufficient statistics. Both add up over chunks."""
        raise NotImplementedError

    def m_step(self, model: Model, statistics: PyTree) -> Model:
        raise NotImplementedError

    def log_prior(self, model: Model) -> Array | float:
        """The rest of the objective."""
        return 0.0

    def log_likelihood(self, model: Model, chunk: PyTree) -> Terms:
        """For gradients: the first result of `e_step`, in a form that can be differentiated."""
        raise NotImplementedError

    def moved(self, model: Model, step: Model) -> Model:
        """For gradients: a valid model for any real step, and this one for a step of zero."""
        raise NotImplementedError

    @property
    def has_prior(self) -> bool:
        return False

    def read(self, model: Model, x: Any) -> Data:
        """Check one part of the data. Any further arguments are `hidden` and `sample_weight`."""
        raise NotImplementedError

    def with_total_size(self, size: float) -> Self:
        """Take in the number of observations in all parts."""
        return self

    def for_whole(self, part: Data) -> Self:
        """Take in the data where it is all in memory, so that small data may run on NumPy."""
        return self

    @property
    def takes_models_singly(self) -> bool:
        """Whether a batch of models would be no quicker. Then one program serves any number of them."""
        return False

    @property
    def takes_any_count(self) -> bool:
        """Whether a batch of models needs no program for its size, as on NumPy."""
        return False

    def runs_on_numpy(self, model: Model) -> bool:
        """Whether `m_step` and `log_prior` also take NumPy arrays."""
        return False

    def for_models(self, models: Model) -> Self:
        """Take in what the host can see of the parameters, so that a simpler program may do."""
        return self

    def begin(self, model: Model, data: Dataset[Data]) -> Model:
        """The model as fitting takes it over, with any floors that the data sets."""
        return model

    def finish(self, model: Model) -> Model:
        """The model as fitting hands it back."""
        return model

    def tolerance_unit(self, objective: float, size: float) -> float:
        """What a tolerance is a share of."""
        return size

    def e_steps(self, models: Model, part: Data) -> tuple[Float[np.ndarray, "model term"], PyTree]:
        chunks = part.chunks(count_stacked(models))
        return cast(PyTree, chunks.sum(e_step_of_each, (self.for_models(models), models)))

    def m_steps(self, models: Model, statistics: PyTree, data: Dataset[Data]) -> Model:
        narrowed = jax.tree.map(lambda leaf: leaf.astype(float_dtype()), statistics)
        return self._for_each(type(self).m_step, models, narrowed)

    def log_priors(self, models: Model) -> Float[np.ndarray, " model"] | float:
        return np.asarray(self._for_each(type(self).log_prior, models)) if self.has_prior else 0.0

    def _for_each(self, method: Callable[..., Any], models: Model, *more: PyTree) -> Any:
        if self.runs_on_numpy(models) and has_few_parameters(models, count_stacked(models)):
            return on_numpy(functools.partial(_over_models, method), self, (models, *more))
        return for_each_model(method, self, (models, *more))


class LearnsByEM(Streams):
    """A model that `fit_em` takes."""

    def _learner(self) -> Learner[Any, Any]:
        """Any keyword arguments are the options of `fit_em`."""
        raise NotImplementedError


class LearnsByGradient:
    """A model that `fit_gradient` takes."""

    def _gradient_problem(self, data: Dataset[Given]) -> Problem:
        """Any further keyword arguments are the options of `fit_gradient`."""
        raise NotImplementedError


def total_size(data: Dataset[Data]) -> float:
    if not (size := float(data.sum(lambda part: part.size))):
        raise NoDataError("x: it has no observed step to learn from.")
    return size


def stack(models: list[Model]) -> Model:
    return jax.device_put(stacked(models))


def pick(models: Model, index: int) -> Model:
    """One of a stack, with NumPy's arrays."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], models)


def has_few_parameters(models: PyTree, count: int = 1) -> bool:
    """Whether NumPy takes their M-step about as quickly as a program would."""
    return suits_numpy(_WORK_PER_PARAMETER * sum(leaf.size for leaf in jax.tree.leaves(models)) / count)


def count_stacked(models: PyTree) -> int:
    return len(jax.tree.leaves(models)[0])


def e_step_of_each(shared: tuple[Learner[Model, Data], Model], chunk: PyTree) -> tuple[Array, PyTree]:
    learner, models = shared
    return _over_models(type(learner).e_step, learner, (models,), chunk)


def same_structure(model: Model, stepped: Model) -> Model:
    """The leaves of `stepped` in the structure of `model`, so that steps can run in a scan."""
    return jax.tree.unflatten(jax.tree.structure(model), jax.tree.leaves(stepped))


def _over_models(
    method: Callable[..., Any], learner: PyTree, stacked: tuple[PyTree, ...], *shared: PyTree
) -> PyTree:
    """`method(learner, *own, *shared)` for each model's own part of `stacked`."""
    leaves, structure = jax.tree.flatten(stacked)
    xp = namespace(leaves[0])

    def of_one(own: tuple[PyTree, ...]) -> PyTree:
        return method(learner, *own, *shared)

    if len(leaves[0]) > 1:
        return map_first_axis(of_one, stacked) if xp is np else jax.vmap(of_one)(stacked)
    # A batch of one would only slow the matrix products down.
    found = of_one(jax.tree.unflatten(structure, [leaf[0, ...] for leaf in leaves]))
    return jax.tree.map(lambda leaf: xp.asarray(leaf)[None], found)


for_each_model = compiled(_over_models, 0)
