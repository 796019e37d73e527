"""Fits of tables that grow."""

import threading
from dataclasses import replace

import numpy as np
import pytest

import dkde
from dkde.common.models.requests import DescribeRequest
from dkde.common.privacy.mask_protocol import OfferKey, Offers, Run, SendShare
from dkde.common.protocol.group import Group
from dkde.common.protocol.messages import ALL, Summarise
from dkde.common.summaries.moments import Measure
from dkde.common.tables.files.file_source import Files
from dkde.common.tables.source_shard import SourceShard
from dkde.common.tables.sources.source import Source
from dkde.coordinator import rounds
from dkde.coordinator.describing import statistics
from dkde.coordinator.exact import exact_logpdf
from dkde.site_node import snapshots
from dkde.site_node.masked import ReleaseMasked
from dkde.site_node.release_rows import ReleaseRows
from dkde.site_node.snapshots import SNAPSHOTS_FILE, Snapshots
from support import privacy
from support.reference import reference_pdf

ROWS = np.random.default_rng(0).normal(size=(200, 1)).round(3)
NAMES = ("east", "north", "west")
POINTS = np.array([[0.0], [1.0]])


def text(rows):
    return "x\n" + "".join(f"{value}\n" for value in rows[:, 0])


def append(path, more="5\n"):
    with path.open("a") as file:
        file.write(more)


@pytest.fixture
def data(tmp_path):
    for name in NAMES:
        (tmp_path / name).mkdir()
        (tmp_path / f"{name}-state").mkdir()
        (tmp_path / name / "a.csv").write_text(text(ROWS))
    return tmp_path


def rows_site(data, name="east"):
    """A site as it is after a start."""
    kept = Snapshots(data / f"{name}-state")
    return privacy.Wired(ReleaseRows(name, SourceShard([str(data / name)]), kept))


def masked_sites(data, source=lambda path: [path]):
    return [
        privacy.Wired(ReleaseMasked(name, SourceShard(source(str(data / name))), member))
        for name, member in privacy.members(*NAMES).items()
    ]


def growing(sites, data):
    """Each site gets a row and a file after every answer."""

    def grow(name):
        def meddle(request, ask):
            reply = ask(request)
            if isinstance(request.question, Summarise | SendShare):
                append(data / name / "a.csv")
                (data / name / f"{len(list((data / name).iterdir()))}.csv").write_text("x\n5\n")
            return reply

        return meddle

    return [replace(site, meddle=grow(site.name)) for site in sites]


def exact(site, model):
    return np.exp(exact_logpdf(Group("", [site]), model.record, POINTS))


@pytest.mark.parametrize("level", ["rows", "masked"])
def test_every_round_reads_the_rows_of_the_first(data, level):
    sites = masked_sites(data) if level == "masked" else [rows_site(data, name) for name in NAMES]
    model = privacy.fit(growing(sites, data), bandwidth=0.3)
    assert model.n == 600
    np.testing.assert_allclose(model.pdf(POINTS), reference_pdf(ROWS, POINTS, 0.3), rtol=1e-3)
    assert privacy.fit(sites).n == 600 + 3 * 2 * model.report.rounds


def test_a_fit_in_one_process_reads_one_snapshot(data, monkeypatch):
    def ask(*arguments, plain=ReleaseRows.ask):
        append(data / "east/a.csv")
        return plain(*arguments)

    monkeypatch.setattr(ReleaseRows, "ask", ask)
    model = dkde.fit(data / "east", method="exact", bandwidth=0.3, weights=np.ones(200))
    np.testing.assert_allclose(model.pdf(POINTS), reference_pdf(ROWS, POINTS, 0.3), rtol=1e-4)
    before = len((data / "east/a.csv").read_text().split()) - 1
    assert dkde.describe(data / "east")["n"].tolist() == [before]


def test_an_exact_query_outlasts_growth_and_a_restart_but_no_other_change(data):
    path, expected = data / "east/a.csv", reference_pdf(ROWS, POINTS, 0.3)
    model = privacy.fit([rows_site(data)], bandwidth=0.3)
    append(path)
    (data / "east/0.csv").write_text("x\n5\n")
    np.testing.assert_allclose(exact(rows_site(data), model), expected)

    (data / "east/0.csv").unlink()
    edited = text(ROWS).replace("1", "2", 1)
    for content in edited, text(ROWS[1:]), text(ROWS[::-1]) + "5\n":
        path.write_text(content)
        with pytest.raises(dkde.DataError, match="site east: its shard has changed"):
            exact(rows_site(data), model)
    path.write_text(text(ROWS[::-1]))
    np.testing.assert_allclose(exact(rows_site(data), model), expected)


def test_a_snapshot_does_not_serve_a_file_that_the_operator_has_withdrawn(data):
    model = privacy.fit([rows_site(data)], bandwidth=0.3)
    append(data / "west/a.csv")
    moved = replace(rows_site(data).node, shard=SourceShard([str(data / "west")]))
    with pytest.raises(dkde.DataError, match="has changed"):
        exact(moved, model)


def test_a_site_that_has_lost_its_rows_is_named(data):
    def notes(**options):
        sites = [rows_site(data, name) for name in NAMES]
        return privacy.fit(sites, bandwidth=0.3, **options).report.notes

    assert notes() == notes(where="x>0.5") == ()
    (data / "east/a.csv").write_text(text(ROWS[:99]))
    (data / "north/a.csv").write_text(text(ROWS[:101]))
    (note,) = notes()
    assert note.startswith("site east has 99 rows, and had 200 at its last fit")
    (data / "west/a.csv").write_text("x\n")
    assert notes()[0].startswith("site west has 0 rows, and had 200")
    assert notes() == ("site west has no rows",)


def test_what_a_site_keeps_is_bounded_and_may_be_lost(data, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_BYTES", 2**15)
    shard, store = SourceShard([str(data / "east")]), Snapshots(data)

    def rows(name):
        with store.read(shard, name) as snapshot:
            return snapshot.count_rows()

    assert rows(b"in use") == rows(b"forgotten") == 200
    append(data / "east/a.csv")
    for fit in range(600):
        with store.read(shard, b"in use" if fit % 50 == 0 else b"%d" % fit):
            pass
    assert (data / SNAPSHOTS_FILE).stat().st_size < 2**16
    assert (rows(b"in use"), rows(b"forgotten")) == (200, 201)
    (data / SNAPSHOTS_FILE).write_bytes(b"damaged" * 1000)
    with pytest.raises(dkde.StorageError, match="cannot record a snapshot"):
        rows(b"in use")
    assert rows(b"in use") == 201


class Transaction(Source):
    """Stands for a database, and lists the snapshots that are open."""

    must_close = True

    def __init__(self, inner, opened):
        self.inner, self.opened, self.closed = inner, opened, threading.Event()

    def tables(self, header_line):
        assert not self.closed.is_set()
        return self.inner.tables(header_line)

    def snapshot(self):
        self.opened.append(snapshot := Transaction(self.inner.snapshot(), self.opened))
        return snapshot

    def close(self):
        self.opened.remove(self)
        self.closed.set()


@pytest.mark.parametrize("level", ["rows", "masked"])
def test_a_transaction_lasts_as_long_as_its_fit(data, level):
    opened = []
    sites = masked_sites(data, lambda path: Transaction(Files([path]), opened))
    if level == "rows":
        sites = [privacy.Wired(ReleaseRows(site.name, site.node.shard)) for site in sites]
    assert privacy.fit(growing(sites, data), bandwidth=0.3).n == 600
    assert not opened
    for name in NAMES:
        for path in (data / name).iterdir():
            path.write_text("x,y\n" + "".join(f"{x},{x}\n" for x in ROWS[:, 0]))
    statistics.describe(
        Group("", sites), DescribeRequest.parse(["x", "y"], 0.5, range=privacy.RANGES)
    )
    assert not opened

    def interrupt(stage):
        if stage.startswith("round 2"):
            assert len(opened) == 3
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rounds.fit(Group("", sites), privacy.options(method="spline"), progress=interrupt)
    assert not opened


def test_transactions_are_few_and_expire_but_never_during_a_read(data, monkeypatch):
    opened, store = [], Snapshots()
    shard = SourceShard(Transaction(Files([str(data / "east")]), opened))
    for fit in range(snapshots.MOST_OPEN + 3):
        with store.read(shard, b"%d" % fit):
            pass
    assert len(opened) == snapshots.MOST_OPEN
    monkeypatch.setattr(snapshots, "IDLE_SECONDS", 0.0)
    with store.read(shard, b"5") as snapshot:
        store.release(shard, b"5")
        assert snapshot.count_rows() == 200
    assert snapshot.source.closed.wait(30)


def masked_run(sites, snapshot=b"", sharing=NAMES):
    question = Summarise(privacy.options().selection, {ALL: Measure()})
    run = Run(question, b"", snapshot)
    offers = tuple(privacy.ask(site, OfferKey(run)).total(Offers).offers[0] for site in sites)
    step = SendShare(run, offers)
    return step.snapshot, [privacy.ask(site, step) for site in sites if site.name in sharing]


def test_masked_sites_read_only_a_snapshot_that_all_took_together(data, monkeypatch):
    sites = masked_sites(data)
    only_east, _ = masked_run(sites, sharing=["east"])
    append(data / "east/a.csv")
    common, _ = masked_run(sites)
    masked_run(sites, common)
    with pytest.raises(dkde.RefusedError, match="snapshot for this fit has expired"):
        masked_run(sites, only_east)
    monkeypatch.setattr(sites[0].node.snapshots, "_lifetime", -1.0)
    with pytest.raises(dkde.RefusedError, match="snapshot for this fit has expired"):
        masked_run(sites, common)
    monkeypatch.setattr("dkde.common.privacy.masks.KEY_SECONDS", -1.0)
    with pytest.raises(dkde.RefusedError, match="key for this run"):
        masked_run(sites)


def test_a_masked_site_says_nothing_of_its_files(data):
    def said():
        model = privacy.fit(sites, bandwidth=0.3)
        assert (model.record.snapshot, model.report.notes) == (b"", ())
        return sites[0].exchanges[-1][1].sites

    sites = masked_sites(data)
    before = said()
    (data / "east/a.csv").write_text(text(ROWS[:20]))
    (data / "east/b.csv").write_text(text(ROWS[:20]))
    assert [replace(own, payload_bytes=0) for own in said()] == [
        replace(own, payload_bytes=0) for own in before
    ]
