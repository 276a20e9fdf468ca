"""`jpgm query`: marginals for one case or a file of them."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax
import numpy as np

from jpgm.cli.arguments import SAMPLERS, make_method, open_network, parse_observations, parse_targets
from jpgm.cli.common import print_warning
from jpgm.cli.reports import marginals_table
from jpgm.core.errors import JpgmWarning, TooLargeError, listing
from jpgm.data.results import Marginals, SampledMarginals
from jpgm.data.types import Evidence
from jpgm.io.tables.case_reader import CaseChunk, CaseReader
from jpgm.io.tables.records import Results
from jpgm.io.tables.result_writer import write_table
from jpgm.models.networks.methods.beliefs import Beliefs
from jpgm.runtime.progress import progress


class Query:
    def __init__(
        self,
        network: str,
        encoding: str | None,
        targets: Sequence[str],
        method: str,
        num_samples: int | None,
        seed: int,
    ) -> None:
        self._net = open_network(network, encoding)
        self._targets = parse_targets(self._net, targets)
        self._method, self._is_sampled = make_method(method, num_samples), method in SAMPLERS
        self._seed = seed

    def answer_one(self, observations: Sequence[str], output: Path | None) -> None:
        evidence = parse_observations(self._net, observations)
        result = self._marginals(evidence, 0)
        if output is not None:
            self._write([Results([], self._numbers(evidence, result))], [], output)
            return
        print(marginals_table(result))
        if isinstance(result, SampledMarginals | Beliefs):
            print(f"\n{result.summary()}")
        else:
            print(f"\nlog P(evidence) = {float(self._net.log_prob(evidence)) if evidence else 0:.6f}")

    def answer_file(
        self, path: Path, encoding: str | None, id_columns: Sequence[str], output: Path | None
    ) -> None:
        reader = CaseReader(path, self._net.structure.variables, id_columns, encoding=encoding)
        unanswered: list[int] = []
        unconverged: list[int] = []

        def answer(number: int, chunk: CaseChunk) -> Results:
            # The library's warning would count rows from the start of the chunk.
            with warnings.catch_warnings(action="ignore", category=JpgmWarning):
                numbers = self._numbers(chunk.states, self._marginals(chunk.states, number))
            rows, lost = np.array(chunk.rows), np.isnan(numbers[:, 0])
            unanswered.extend(rows[lost])
            if self._method is not None:
                unconverged.extend(rows[~lost & (numbers[:, -1] == 0)])
            return Results(chunk.carried, numbers)

        answers = (answer(*numbered) for numbered in enumerate(progress(reader, "chunks")))
        self._write(answers, reader.carried_names, output)
        if reader.other_names:
            print_warning(
                f"{path}: these columns are not variables, and are copied to the output: "
                f"{listing(reader.other_names)}."
            )
        if unanswered:
            cause = "impossible, or too rare for the sampler," if self._is_sampled else "impossible"
            print_warning(
                f"{path}: the evidence is {cause} in row {listing(unanswered)}; the results there are blank."
            )
        if unconverged:
            print_warning(f"{path}: the method did not converge in row {listing(unconverged)}.")
        if rows := listing(reader.empty_rows):
            print_warning(f"{path}: skipped the empty row {rows}; a case with nothing observed needs an id.")

    def _marginals(self, x: Evidence, number: int) -> Marginals:
        key = None if self._method is None else jax.random.fold_in(jax.random.key(self._seed), number)
        try:
            return self._net.marginals(x, variables=self._targets, method=self._method, key=key)
        except TooLargeError as error:
            raise TooLargeError(f"{error} On the command line, use --target or --method.") from None

    def _numbers(self, x: Evidence, result: Marginals) -> np.ndarray:
        if isinstance(result, SampledMarginals):
            extra = [result.stderr.array, result.converged]
        else:
            extra = [result.converged if isinstance(result, Beliefs) else self._net.log_prob(x)]
        rows = len(np.atleast_2d(result.array))
        return np.hstack([np.asarray(part, np.float64).reshape(rows, -1) for part in (result.array, *extra)])

    def _write(self, chunks: Iterable[Results], labels: list[str], output: Path | None) -> None:
        known = self._net.structure.variables.states
        states = [f"{name}={state}" for name in self._targets for state in known[name]]
        errors = [f"stderr({state})" for state in states] if self._is_sampled else []
        extra = [*errors, "log_prob" if self._method is None else "converged"]
        write_table(output, labels, [*states, *extra], chunks)
