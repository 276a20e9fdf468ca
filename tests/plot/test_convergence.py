from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jpgm
import jpgm.plot


def test_the_line_is_the_comparisons_curve(sprinkler, key):
    comparison = jpgm.compare(sprinkler, key=key, methods=[jpgm.LikelihoodWeighting(10_000)])
    (line,) = jpgm.plot.convergence(comparison, Figure().subplots()).lines
    assert_allclose(line.get_xydata(), comparison.convergence[["samples", "max_error"]])
