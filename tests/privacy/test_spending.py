"""When a private site spends, when it repeats an answer, and what a damaged ledger does."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from dkde.common import errors
from dkde.common.axes import Interval
from dkde.common.privacy.counts import CountNoisily
from dkde.common.protocol.published import Published
from dkde.site_node import ledger as ledgers
from dkde.site_node.ledger import LEDGER_FILE, Ledger
from dkde.site_node.policy import Policy, ServedColumns
from support.cluster import Cluster
from support.data import ROOT
from support.privacy import Wired, fit, masked_sites, private_sites, table

TABLES = {"east": table(0, 2000), "north": table(1, 2000), "west": table(2, 2000)}
FORMAT_1 = ROOT / "tests/fixtures/release-0.1.0/state/east" / LEDGER_FILE
DESCRIBED = (Published("x", Interval(-6, 9)), Published("group", classes=("a", "b")))


@pytest.fixture
def sites(tmp_path):
    return private_sites(TABLES, tmp_path, epsilon_total=10)


def left(sites):
    return [site.node.ledger.epsilon_left() for site in sites]


def stored_notes(model):
    return [note for note in model.report.notes if "stored answer" in note]


def fail_at(site, sites, **keywords):
    """A fit in which one site goes down after it has said that it would answer."""

    def down(request, answer):
        if isinstance(request.question, CountNoisily) and not request.question.dry_run:
            raise errors.UnreachableError("it is down")
        return answer(request)

    site.meddle = down
    with pytest.raises(errors.UnreachableError):
        fit(sites, epsilon=1, **keywords)
    site.meddle = None


def test_a_refit_must_choose_between_the_stored_answer_and_a_new_one(sites):
    with pytest.raises(errors.RefusedError, match="no stored answer"):
        fit(sites, epsilon=1, reuse=True)
    first = fit(sites, epsilon=1)
    with pytest.raises(errors.RefusedError, match=r"on \d{4}-\d\d-\d\d; give --reuse .* --fresh"):
        fit(sites, epsilon=1)
    again = fit(sites, epsilon=1, reuse=True)
    assert (again.pdf(0), left(sites)) == (first.pdf(0), [9, 9, 9])
    assert not stored_notes(first)
    assert re.search(r"of \d{4}-\d\d-\d\d is reused", stored_notes(again)[0])
    fresh = fit(sites, epsilon=1, fresh=True)
    assert (fresh.pdf(0) != first.pdf(0), left(sites), stored_notes(fresh)) == (True, [8] * 3, [])
    assert fit(sites, epsilon=1, reuse=True).pdf(0) == fresh.pdf(0)


@pytest.mark.parametrize("fresh", [False, True])
def test_a_failed_fit_is_finished_without_paying_twice(sites, fresh):
    fail_at(sites[2], sites, fresh=fresh)
    assert left(sites) == [9, 9, 10]
    assert stored_notes(fit(sites, epsilon=1, fresh=fresh))[0].endswith("by east, north")
    assert left(sites) == [9, 9, 9]


def test_an_old_failure_is_not_fresh(sites, monkeypatch):
    fail_at(sites[2], sites)
    monkeypatch.setattr(ledgers, "_STILL_FRESH", timedelta(0))
    assert not stored_notes(fit(sites, epsilon=1, fresh=True))
    assert left(sites) == [8, 8, 9]


def publishing(site, published=DESCRIBED):
    return Wired(Policy(site.node, ServedColumns(site.node.shard, None, published)))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"label": "group", "classes": ["a", "bb"]}, "no class 'bb', only a, b"),
        ({"label": ["y", "Group"], "classes": [(1, "c")]}, "no class 'c'"),
        ({"where": "group=c"}, "no class 'c'"),
        ({"where": "x>2020-01-01"}, "does not suit column 'x'"),
        ({"where": "y=NA"}, "no row could meet"),
        ({"range": {"x": ("2020-01-01", "2021-01-01")}}, "does not suit column 'x'"),
    ],
)
def test_a_mistake_that_one_site_sees_costs_no_site_anything(sites, keywords, message):
    with pytest.raises(errors.RefusedError, match=message):
        fit([*sites[:2], publishing(sites[2])], epsilon=1, **keywords)
    assert left(sites) == [10, 10, 10]


@pytest.mark.parametrize("level", ["masked", "private"])
def test_published_ranges_and_classes_need_not_be_given(sites, level):
    own = masked_sites(TABLES, labels=("group",)) if level == "masked" else sites
    wider = (Published("x", Interval(-7, 8)),)
    nodes = [publishing(own[0]), publishing(own[1], wider), own[2]]
    model = fit(nodes, range={}, label="group", epsilon=5 if level == "private" else None)
    assert (model.report.release, model.classes) == (level, ["a", "b"])
    assert model.record.options.selection.ranges == {"x": Interval(-7, 9)}
    with pytest.raises(errors.RefusedError, match="needs --range y="):
        fit(nodes, ["y"], range={}, epsilon=5 if level == "private" else None)


def test_classes_that_differ_between_sites_are_not_guessed(sites):
    nodes = [publishing(sites[0]), publishing(sites[1], (Published("group", classes=("a",)),))]
    with pytest.raises(errors.OptionError, match="publish different classes"):
        fit(nodes, label="group", epsilon=1)


def flips(content, count):
    """Copies with one bit flipped: every bit of each page's header, and others in used bytes."""
    rng, page = np.random.default_rng(0), int.from_bytes(content[16:18])
    headers = [start + at for start in range(0, len(content), page) for at in range(10)]
    used = np.flatnonzero(np.frombuffer(content, np.uint8))
    chosen = zip(rng.choice(used, count), rng.integers(8, size=count), strict=True)
    for at, bit in [*((at, bit) for at in (*headers, 63, 103, 104) for bit in range(8)), *chosen]:
        yield content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]


def test_no_flipped_bit_regains_budget_or_changes_an_answer(tmp_path):
    ledger, noticed = Ledger.open(tmp_path, 1, new=True), 0
    answers = {bytes([k]): bytes([k + 1]) * 300 for k in range(3)}
    for question, answer in answers.items():
        ledger.buy(question, 0.25, "ada", answer)
    for damaged in flips(ledger.path.read_bytes(), 400):
        ledger.path.write_bytes(damaged)
        for reopen in (lambda: ledger, lambda: Ledger.open(tmp_path, 1)):
            try:
                assert reopen().epsilon_left() == 0.25
                assert {key: ledger.look_up(key, 1, "ada").content for key in answers} == answers
            except errors.StorageError:
                noticed += 1
        with pytest.raises(errors.Error):
            Ledger.open(tmp_path, 1, new=True)
    assert noticed > 600


def test_a_ledger_of_format_1_keeps_its_debits_and_answers(tmp_path):
    shutil.copy(FORMAT_1, tmp_path)
    with closing(sqlite3.connect(tmp_path / LEDGER_FILE)) as old:
        spent = old.execute("SELECT question, answer, time FROM spent").fetchall()
    for _ in range(2):
        ledger = Ledger.open(tmp_path, 10)
        assert ledger.epsilon_left() == 4.5
        for question, answer, time in spent:
            assert ledger.look_up(question, 1, "ada", reuse=True) == (answer, time[:10])


def test_a_ledger_of_format_1_that_has_lost_a_row_is_not_migrated(tmp_path):
    content = bytearray(FORMAT_1.read_bytes())
    content[int.from_bytes(content[16:18]) + 4] ^= 2
    (tmp_path / LEDGER_FILE).write_bytes(content)
    with pytest.raises(errors.StorageError, match="damaged"):
        Ledger.open(tmp_path, 10)
    assert (tmp_path / LEDGER_FILE).read_bytes() == content


def test_an_operator_and_an_analyst_at_the_command_line(tmp_path):
    rows = pd.DataFrame(table(0, 6000)).assign(id=np.arange(6000) // 3)
    rows.to_csv(tmp_path / "rows.csv", sep="\t", decimal=",", index=False)
    flags = "--release private --epsilon-total 20 --new-ledger --range x=-6:9 --classes group=a,b"
    flags += " --person id --rows-per-person 2 --read x=decimal-comma --read y=decimal-comma"
    with Cluster(tmp_path) as cluster:
        cluster.coordinator(cluster.site("east", tmp_path / "rows.csv", *flags.split()))
        shown = cluster.run("status").stdout
        for part in ("person (≤ 2 rows)", "x: -6 to 9 (published by east)", "group: a, b"):
            assert part in shown
        request = [
            "fit",
            "--columns",
            "x",
            "--label",
            "group",
            "--epsilon",
            "8",
            "--name",
            "m",
            "--replace",
        ]
        report = json.loads(cluster.run(*request, "--json").stdout)
        assert report["rows"] == pytest.approx(4000, rel=0.05)
        assert "--reuse" in cluster.run(*request).stderr
        assert "stored answer of" in cluster.run(*request, "--reuse").stdout
        assert cluster.connect().status().sites[0].epsilon_left == 12
