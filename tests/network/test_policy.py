"""What leaves a site, and what it writes down."""

from dataclasses import dataclass

import pytest

from dkde.common import errors
from dkde.common.protocol.messages import Question, Request
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.selection import Selection
from dkde.common.tables.opening import open_shard
from dkde.site_node.policy import Policy, ServedColumns
from support.servers import POINTS, assert_pools, rows_of


@dataclass
class Broken:
    """A level that fails as a parser might, quoting a row."""

    level: object
    name = "east"

    def ask(self, request, cancellation):
        raise ValueError("could not convert 'Jane Roe'")


@pytest.mark.parametrize(
    "options",
    [{"columns": ["x", "y"]}, {"weights": "y"}, {"label": "y"}, {"where": "y>0"}],
    ids=lambda options: next(iter(options)),
)
def test_an_unlisted_column_has_no_use(servers, options):
    federation = servers.federation(servers.site("east", columns=("x",)))
    with pytest.raises(errors.RefusedError, match=r"site east: it serves no column 'y', only x$"):
        federation.fit(**{"columns": "x"} | options)
    assert servers.audit("east")[-1]["event"] == "refused"


def test_an_unlisted_column_looks_like_an_absent_one(servers):
    rows = rows_of("east") | {"X": rows_of("secret")["x"], "Dep Delay": rows_of("east")["y"]}
    federation = servers.federation(servers.site("east", rows, columns=("x", "dep_delay")))
    assert federation.status().sites[0].columns == ("x", "Dep Delay")
    assert federation.fit().columns == ["x", "Dep Delay"]
    assert federation.fit("DEP_DELAY").n == 200
    assert_pools(federation.fit("x"), ["east"])
    for name in ("X", " x", "y", "absent"):
        with pytest.raises(errors.RefusedError, match=f"no column '{name}', only x, Dep Delay$"):
            federation.fit(name)


def test_a_misspelt_column_stops_the_site_from_starting(servers):
    with pytest.raises(errors.OptionError, match="no column 'z', only x, y"):
        servers.site("east", columns=("x", "z"))


def test_the_columns_bind_a_question_of_any_type():
    class Unknown(Question):
        def check(self, summaries):
            raise NotImplementedError

    policy = Policy(Broken(None), ServedColumns(open_shard(rows_of("east")), ("x",)))
    question = Unknown()
    with pytest.raises(errors.RefusedError, match="does not answer Unknown"):
        policy.ask(Request(question), Cancellation())
    question.selection = Selection(("y",))
    with pytest.raises(errors.RefusedError, match="no column 'y'"):
        policy.ask(Request(question), Cancellation())


def test_the_audit_log_shows_the_surveys(servers):
    model = servers.federation(servers.site("east")).fit(["x", "y"], method="spline")
    _, *rounds = servers.audit("east")
    assert sum(entry["bytes"] for entry in rounds) == model.report.sites[0].bytes_up
    surveys = [entry["question"]["aggregators"][""]["type"] for entry in rounds[:-1]]
    assert surveys == ["SurveyColumns", "SurveyJointly"]
    assert not any("rows_of" in entry for entry in rounds)


def test_the_audit_log_shows_that_rows_left(servers):
    model = servers.federation(servers.site("east")).fit(["x", "y"])
    _, entry = servers.audit("east")
    assert (entry["rows_of"], entry["bytes"]) == (["east"], model.report.bytes_up)


def test_the_audit_log_says_who_asked_for_what_and_how_much_left(servers):
    servers.coordinator(servers.site("east"))
    federation = servers.connect(name="Grace O'Hara")
    model = federation.fit("x", where="y>0", name="m", bandwidth="normal")
    federation.pdf("m", POINTS, exact=True)
    started, *rounds, exact = servers.audit("east")
    assert started["event"] == "started"
    assert sum(entry["bytes"] for entry in rounds) == model.report.sites[0].bytes_up
    for entry in (*rounds, exact):
        assert (entry["analyst"], entry["caller"]) == ("Grace O'Hara", "the coordinator")
        assert entry["question"]["selection"]["columns"] == ["x"]
        assert entry["question"]["selection"]["where"][0]["column"] == "y"
    aggregators = [entry["question"]["aggregators"][""] for entry in (*rounds, exact)]
    assert [aggregator["type"] for aggregator in aggregators] == ["Measure", "Spline", "SumKernels"]
    assert aggregators[-1]["points"] == {"shape": [len(POINTS), 1]}


def test_nothing_leaves_a_relay_that_cannot_write_its_log(servers):
    leaf = servers.site("leaf", parent="relay")
    federation = servers.federation(servers.site("relay", children={"leaf": leaf.address}))
    log = servers.folder / "state-relay" / "audit.jsonl"
    log.unlink()
    log.mkdir()
    (site,) = federation.status().sites
    assert "cannot write its audit log" in site.problem
    assert (site.rows, site.columns) == (None, ())
    with pytest.raises(errors.StorageError, match="site relay: it cannot write its audit log"):
        federation.fit("x", min_sites=1)


def test_no_cell_leaves_in_an_error(servers, tmp_path, caplog):
    caplog.set_level("INFO", "dkde")
    (path := tmp_path / "west.csv").write_text("x,y\n1,2\n2,3\nJane Roe,4\n")
    federation = servers.federation(servers.site("east", wrap=Broken), servers.site("west", path))
    with pytest.raises(errors.Error) as raised:
        federation.fit("x")
    assert "site east: internal error (ValueError)" in str(raised.value)
    assert "site west: " in str(raised.value)
    assert "Jane" not in f"{raised.value} {raised.value.detail}"
    assert str(tmp_path) not in str(raised.value)
    assert "Jane Roe" in caplog.text
    assert any("Jane Roe" in str(getattr(record, "fields", "")) for record in caplog.records)
