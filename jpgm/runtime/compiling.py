"""How jpgm's programs are compiled: small jobs wait for the compiler, and large ones for the program."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import PyTree

from jpgm.core.tracing import float_dtype, has_tracers, is_traced, to_device
from jpgm.runtime.compile_guard import guarded
from jpgm.runtime.devices import local_devices, on_cpu

Function = TypeVar("Function", bound=Callable[..., Any])
# How hard a CPU's compiler works. With "none", the function runs on NumPy arrays; see `core.namespace`.
# It must follow from the sizes alone, so that a call repeats to the last bit.
Effort = Literal["none", "some", "full"]

# On a GPU, scatters add floats in an order that changes from run to run, unless they are told not to.
_REPRODUCIBLE: dict[str, Any] = {"xla_gpu_exclude_nondeterministic_ops": True}
# Each call gets a core of its own, so splitting its small loops over cores as well only costs time.
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}
# A pass over this many numbers takes NumPy some 10 ms, so a whole fit takes less than compiling it would.
_MOST_NUMBERS_FOR_NUMPY = 2**21
# Both take longer to compile and to start than they save on small arrays. Not every release of XLA has
# these options, so one that is refused is dropped.
_WITHOUT_HEAVY_KERNELS = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_experimental_ynn_fusion_type": ""}


def compiled(
    function: Function,
    static_argnums: int | Sequence[int] = (),
    one_core: bool = True,
    effort: Effort = "full",
    donate_argnums: int | Sequence[int] = (),
) -> Function:
    """Like `jax.jit`, with jpgm's compiler options. JAX takes those only on the outermost program."""
    if effort == "none":
        return cast(Function, functools.partial(on_numpy, function))
    jit = functools.partial(jax.jit, function, static_argnums=static_argnums, donate_argnums=donate_argnums)
    nested = jit()

    @functools.cache
    def outermost(for_cpu: bool) -> Callable[..., Any]:
        flags = _REPRODUCIBLE | (_ONE_CORE if one_core else {})
        if for_cpu:
            flags |= {"xla_backend_optimization_level": 1} | _WITHOUT_HEAVY_KERNELS
        return guarded(jit(compiler_options=flags))

    @functools.wraps(function)
    def call(*arguments: PyTree) -> PyTree:
        if is_traced(arguments):
            return nested(*arguments)
        is_quick = effort != "full" and on_cpu()
        try:
            return outermost(is_quick)(*arguments)
        except jax.errors.JaxRuntimeError:
            if not is_quick:
                raise
        _drop_unknown_options()
        outermost.cache_clear()
        return outermost(is_quick)(*arguments)

    vars(call)["outermost"] = lambda: outermost(effort != "full" and on_cpu())
    return cast(Function, call)


def for_eager_calls(function: Function) -> Function:
    """The program of a compiled function that has run once, without the microseconds that its checks take."""
    return cast(Function, vars(function)["outermost"]())


def once(compute: Callable[..., jax.Array], *arguments: PyTree) -> jax.Array:
    """`compute(*arguments)`, stored before anything uses it.

    XLA would otherwise recompute a cheap value for each use, and copy a whole table if that put a read of it
    after a write. It removes an `optimization_barrier` too early to prevent this.
    """
    return set_xla_metadata(jax.jit(lambda: compute(*arguments))(), inlineable="false")


def unfused(compute: Callable[[], PyTree], ids: Any) -> PyTree:
    """`compute()`, whose results a CPU stores once, and does not compute afresh inside each of their uses.

    `optimization_barrier` does not ensure that, but a branch does. It tests that `ids` are not negative.
    Sparse products are a sixth quicker with this than with `once`.
    """
    if isinstance(ids, np.ndarray) or not on_cpu():
        return compute()
    compute = jax.jit(compute)
    return lax.cond(ids.ravel()[0] >= 0, compute, lambda: jax.tree.map(jnp.zeros_like, compute()))


def for_each_effort(function: Function, static_argnums: int | Sequence[int] = ()) -> dict[str, Function]:
    return {effort: compiled(function, static_argnums, False, effort) for effort in get_args(Effort)}


def suits_numpy(numbers: float) -> bool:
    """Whether work on so many numbers is too small to compile, and no device was asked for."""
    return numbers <= _MOST_NUMBERS_FOR_NUMPY and not local_devices()


def on_numpy(function: Callable[..., Any], *arguments: PyTree) -> Any:
    """Call a function that takes NumPy's arrays as it does JAX's. As in JAX, NaN and infinity are silent."""
    dtype = float_dtype()

    def as_numpy(leaf: PyTree) -> PyTree:
        kind = getattr(leaf, "dtype", None)
        return leaf if kind is None else np.asarray(leaf, dtype if kind.kind == "f" else None)

    def converted(tree: PyTree) -> PyTree:
        leaves, structure = jax.tree.flatten(tree)
        new = list(map(as_numpy, leaves))
        return tree if all(map(operator.is_, leaves, new)) else jax.tree.unflatten(structure, new)

    with np.errstate(all="ignore"):
        return converted(function(*map(converted, arguments)))


def on_numpy_if_known(function: Function) -> Function:
    """For a little arithmetic on parameters, of which JAX would compile every operation."""

    @functools.wraps(function)
    def call(*arguments: PyTree) -> PyTree:
        return function(*arguments) if has_tracers(arguments) else to_device(on_numpy(function, *arguments))

    return cast(Function, call)


def as_one_kernel(loop: Callable[..., Any], *arguments: PyTree) -> Any:
    """`loop(*arguments)`, which a CPU runs as one native function and not as a kernel for each operation.

    That is several times as fast where each turn does little. The loop must not scatter, sort, draw random
    numbers or call LAPACK, and must not be differentiated. No input may be empty. The program must be
    `compiled` for one core, and so must not run under the user's `jit`. A loop with matrix products or
    reductions also needs an effort below "full".
    """
    if not on_cpu():
        return loop(*arguments)
    traced, shapes = jax.make_jaxpr(lambda: loop(*arguments), return_shape=True)()

    @jax.jit
    def kernel(inputs: list[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        # XLA aborts on such a function if it has optimised away every use of an input.
        touched = sum((own.ravel()[:1].astype(np.float32).sum() for own in inputs), jnp.float32(0))
        return jax.core.eval_jaxpr(traced.jaxpr, inputs), touched

    # It also aborts on an input that it has folded into a constant.
    results, touched = kernel(lax.optimization_barrier(traced.consts))
    # The mark goes on the operation that made a value, which is the call.
    touched = set_xla_metadata(touched, xla_cpu_small_call="true", inlineable="false")
    kept = [lax.optimization_barrier((own, touched))[0] for own in results]
    return jax.tree.unflatten(jax.tree.structure(shapes), kept)


@functools.cache
def _drop_unknown_options() -> None:
    for name, value in list(_WITHOUT_HEAVY_KERNELS.items()):
        try:
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            del _WITHOUT_HEAVY_KERNELS[name]
