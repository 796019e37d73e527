"""A model that would be too large is refused before the sites are asked for it."""

import numpy as np
import pytest

import dkde
from dkde.common import limits
from dkde.common.errors import FormatError
from dkde.common.methods.binning import Spline
from dkde.common.methods.counting import CountPoints
from dkde.common.methods.lattice import Lattice
from dkde.common.summaries.grid import Grid
from dkde.common.summaries.summary import Rows

ROWS = np.random.default_rng(0).normal(size=(4000, 4))


@pytest.mark.parametrize("count", [1, 30, 2000])
def test_nodes_that_two_sites_share_count_once(count):
    method = Spline(Grid((0.0,) * 2, (0.02,) * 2, (-400,) * 2, (800,) * 2))
    east, west = Rows(ROWS[: 2 * count, :2]), Rows(ROWS[count // 2 : 2 * count, :2])
    counted = CountPoints(method).summarise(east).merge(CountPoints(method).summarise(west))
    assert counted.estimate == pytest.approx(len(method.summarise(east).weights), rel=0.15)


@pytest.mark.parametrize(("columns", "method"), [(3, Spline), (4, Lattice)])
def test_a_model_past_the_limit_is_foreseen(monkeypatch, columns, method):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 70_000)
    monkeypatch.setattr(method, "finish", lambda *_: pytest.fail("the model was gathered"))
    with pytest.raises(dkde.LimitError, match="more than the limit of 70,000; fit fewer classes"):
        dkde.fit([ROWS[:, :columns]], bandwidth="normal")


@pytest.mark.parametrize("can_count", [True, False])
def test_tied_rows_are_not_refused_for_their_number(monkeypatch, can_count):
    def unknown(*_):
        raise FormatError("it needs a feature that this version lacks")

    monkeypatch.setattr(limits, "MESSAGE_BYTES", 70_000)
    if not can_count:
        monkeypatch.setattr(CountPoints, "summarise", unknown)
    model = dkde.fit([np.sign(ROWS[:3000]), np.sign(ROWS[3000:])], bandwidth=1)
    assert (model.report.rounds, model.n) == (3, 4000)
