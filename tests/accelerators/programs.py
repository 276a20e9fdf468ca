"""The programs that a public call runs, caught on their way to the compiler."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple
from unittest import mock

import jax

# No public hook sees a program together with its compiler options.
from jax._src import pjit
from jax.extend import core

import jpgm


class Program(NamedTuple):
    name: str
    jaxpr: core.ClosedJaxpr
    options: tuple[tuple[str, object], ...] = ()

    @classmethod
    def of(cls, function, *arguments, **options):
        return cls(function.__name__, jax.make_jaxpr(function)(*arguments), tuple(options.items()))

    def __repr__(self):
        return self.name

    def jitted(self):
        return jax.jit(core.jaxpr_as_fun(self.jaxpr))

    def arguments(self, **placement):
        return [jax.ShapeDtypeStruct(a.shape, a.dtype, **placement) for a in self.jaxpr.in_avals]

    def equations(self):
        return list(_equations(self.jaxpr.jaxpr))

    def largest_array(self) -> int:
        return _largest_array(self.jaxpr)


class _TooLargeToRun(BaseException):
    pass


def calls_of(call: Callable[[], object], stop_above: float = math.inf) -> list[Program]:
    """Each run of a program by `call`, in order. One with an array over `stop_above` ends it, unrun."""
    found, run = [], pjit._pjit_call_impl_python

    def catch(*arguments, **parameters):
        found.append(Program(parameters["name"], parameters["jaxpr"], parameters["compiler_options_kvs"]))
        if _largest_array(found[-1].jaxpr) > stop_above:
            raise _TooLargeToRun
        return run(*arguments, **parameters)

    # Without JAX's fast path, every run passes through Python.
    jax.clear_caches()
    with (
        mock.patch.object(pjit, "_get_fastpath_data", return_value=None),
        mock.patch.object(pjit, "_pjit_call_impl_python", catch),
        warnings.catch_warnings(action="ignore", category=jpgm.JpgmWarning),
        contextlib.suppress(_TooLargeToRun),
    ):
        call()
    assert found, "the call ran no program"
    return found


def programs_of(call: Callable[[], object], stop_above: float = math.inf) -> list[Program]:
    return list(dict.fromkeys(calls_of(call, stop_above)))


@functools.cache
def _largest_array(jaxpr: core.ClosedJaxpr) -> int:
    arrays = (out.aval for equation in _equations(jaxpr.jaxpr) for out in equation.outvars)
    return max((math.prod(getattr(array, "shape", ())) for array in arrays), default=0)


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)
