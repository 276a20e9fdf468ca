"""The programs that a public call runs, caught on their way to the compiler."""

import contextlib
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

_MOST_ELEMENTS_TO_RUN = 2**25


class Program(NamedTuple):
    name: str
    jaxpr: core.ClosedJaxpr
    options: dict

    def __repr__(self):
        return self.name

    def jitted(self):
        return jax.jit(core.jaxpr_as_fun(self.jaxpr))

    def arguments(self, **placement):
        return [jax.ShapeDtypeStruct(a.shape, a.dtype, **placement) for a in self.jaxpr.in_avals]

    def equations(self):
        return list(_equations(self.jaxpr.jaxpr))

    def largest_array(self) -> int:
        arrays = (out.aval for equation in self.equations() for out in equation.outvars)
        return max((math.prod(getattr(array, "shape", ())) for array in arrays), default=0)


class _TooLargeToRun(BaseException):
    pass


def programs_of(call: Callable[[], object]) -> list[Program]:
    """Every program that `call` runs, once each. One that is too large for a test to run ends the call."""
    found, run = {}, pjit._pjit_call_impl_python

    def catch(*arguments, **parameters):
        program = Program(parameters["name"], parameters["jaxpr"], dict(parameters["compiler_options_kvs"]))
        found[program.jaxpr] = program
        if program.largest_array() > _MOST_ELEMENTS_TO_RUN:
            raise _TooLargeToRun
        return run(*arguments, **parameters)

    # Only a program's first call passes through Python.
    jax.clear_caches()
    with (
        mock.patch.object(pjit, "_pjit_call_impl_python", catch),
        warnings.catch_warnings(action="ignore", category=jpgm.JpgmWarning),
        contextlib.suppress(_TooLargeToRun),
    ):
        call()
    assert found, "the call ran no program"
    return list(found.values())


def _equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)
