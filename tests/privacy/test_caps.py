"""A cap on each analyst's ε, and a ledger that is restored."""

import shutil
from contextlib import nullcontext
from dataclasses import replace

import pytest
from click.testing import CliRunner

from dkde.cli.main import dkde
from dkde.common import errors
from dkde.common.models.requests import DescribeRequest
from dkde.common.privacy.roster import KEY_FILE, make_key
from dkde.common.protocol.group import Group
from dkde.common.protocol.node import Cancellation
from dkde.common.protocol.status import Describe, site_statuses
from dkde.coordinator import rounds
from dkde.coordinator.describing.statistics import describe
from dkde.site_node.ledger import Caps, Ledger
from dkde.site_node.ledger_file import LEDGER_FILE, WITNESS_FILE
from support.data import ROOT
from support.privacy import RANGES, ask, options, private_sites, tables

FORMAT_1 = ROOT / "tests/fixtures/release-0.1.0/state/east"


def command(*arguments):
    return CliRunner().invoke(dkde, list(map(str, arguments)))


def left(site, analyst):
    (status,) = site_statuses(ask(site, Describe(), analyst), ())
    return status.epsilon_left, status.own_epsilon_left


@pytest.mark.parametrize("shared", [False, True])
def test_a_cap_at_one_site_stops_one_analyst_and_costs_no_site_anything(tmp_path, shared):
    def fit(analyst, epsilon, **keywords):
        asked = options(epsilon=epsilon, bandwidth="normal", budget="256B", **keywords)
        return rounds.fit(Group("coordinator", sites), asked, analyst=analyst)

    sites = private_sites(tables(), tmp_path, 10, shared)
    node = sites[1].node
    sites[1].node = replace(node, ledger=replace(node.ledger, caps=Caps.parse(["3", "bob=9"])))
    fit("ada", 2)
    with pytest.raises(errors.RefusedError, match="only ε = 1 left for ada, not 2"):
        fit("ada", 2, fresh=True)
    request = DescribeRequest.parse(["x", "y"], 0.5, epsilon=2, range=RANGES)
    with pytest.raises(errors.RefusedError, match="only ε = 1 left, not 2"):
        describe(
            Group("coordinator", sites),
            request,
            analyst="ada",
            cancellation=Cancellation(),
            progress=lambda _: None,
        )
    fit("ada", 2, reuse=True)
    assert [left(site, "ada") for site in sites] == [(8, None), (8, 1), (8, None)]
    fit("bob", 4)
    assert [left(sites[1], name) for name in ("ada", "bob", "eve")] == [(4, 1), (4, 4), (4, 3)]


def test_paying_checks_the_cap_too(tmp_path):
    ledger = Ledger.open(tmp_path, 1, new=True, caps=Caps(0.3))
    for number in range(4):
        with pytest.raises(errors.RefusedError) if number == 3 else nullcontext():
            ledger.buy(bytes([number]), 0.1, "ada", b"answer")
    assert ledger.epsilon_left() == 0.7


@pytest.mark.parametrize("texts", [["ada"], ["ada=-1"], ["nan"], ["inf"], ["1", "2"], ["a=1"] * 2])
def test_a_cap_that_means_nothing_is_refused(texts):
    with pytest.raises(errors.OptionError, match="cap"):
        Caps.parse(texts)


def test_the_debits_of_format_1_count_against_their_analyst(tmp_path):
    shutil.copy(FORMAT_1 / LEDGER_FILE, tmp_path)
    assert command("ledger", "show", tmp_path).stdout.split()[3:] == ["ada", "5.5", "(all)", "5.5"]
    assert (tmp_path / LEDGER_FILE).read_bytes() == (FORMAT_1 / LEDGER_FILE).read_bytes()
    ledger = Ledger.open(tmp_path, 20, caps=Caps(6))
    assert (ledger.epsilon_left_for("ada"), ledger.epsilon_left_for("bob")) == (0.5, 6)


@pytest.fixture
def state(tmp_path):
    """A site that spent 0.1 before its backup, and 0.2 after it."""
    state = tmp_path / "state"
    state.mkdir()
    make_key(state)
    ledger = Ledger.open(state, 1, new=True)
    ledger.buy(b"before", 0.1, "ada", b"answer")
    assert command("backup", state, tmp_path / "backup").exit_code == 0
    ledger.buy(b"after", 0.2, "bob", b"answer")
    return state


@pytest.mark.parametrize("loss", ["the folder", "the ledger", "the ledger and its backup"])
def test_a_restored_ledger_serves_only_once_it_is_settled(state, loss):
    backup = state.with_name("backup")
    if loss == "the folder":
        shutil.rmtree(state)
    if "backup" in loss:
        (state / LEDGER_FILE).unlink()
    else:
        shutil.copytree(backup, state, dirs_exist_ok=True)
    for new in (True, False):
        with pytest.raises(errors.StorageError):
            Ledger.open(state, 1, new=new)
    too_little = 0.05 if loss == "the folder" else 0.25
    assert "at least" in command("ledger", "settle", state, "--spent", too_little).stderr
    assert (state / KEY_FILE).exists()

    assert "roster key is deleted" in command("ledger", "settle", state, "--spent", 0.3).stderr
    assert not (state / KEY_FILE).exists()
    ledger = Ledger.open(state, 1, caps=Caps(0.5))
    assert ledger.epsilon_left() == 0.7
    assert ledger.epsilon_left_for("bob") == (0.2 if "backup" in loss else 0.3)
    ledger.buy(b"the rest", 0.2, "ada", b"answer")


def test_an_old_copy_put_under_a_running_site_stops_it(state):
    ledger = Ledger.open(state, 1)
    shutil.copy(state.with_name("backup") / LEDGER_FILE, state)
    with pytest.raises(errors.StorageError, match="old copy"):
        ledger.buy(b"again", 0.1, "ada", b"answer")


def test_a_backup_that_lacks_nothing_keeps_its_roster_key(state):
    backup = state.with_name("backup")
    assert command("ledger", "settle", backup, "--spent", 0.1).exit_code == 0
    assert Ledger.open(backup, 1).epsilon_left() == 0.9
    assert (backup / KEY_FILE).read_bytes() == (state / KEY_FILE).read_bytes()


def test_the_logged_total_settles_a_sum_of_thirds(state):
    ledger = Ledger.open(state, 50)
    ledger.buy(b"small", 0.01 / 3, "ada", b"answer")
    ledger.buy(b"large", 20 / 3, "ada", b"answer")
    logged = float((state / WITNESS_FILE).read_text())
    assert "lacked ε = 0," in command("ledger", "settle", state, "--spent", logged).stderr
    assert command("ledger", "settle", state, "--spent", logged + 1e-12).exit_code == 0


def test_a_crash_before_the_witness_is_written_needs_no_operator(state):
    (state / WITNESS_FILE).write_text("0.1\n")
    assert Ledger.open(state, 1).epsilon_left() == 0.7
    assert (state / WITNESS_FILE).read_text() == "0.3\n"


def test_a_damaged_ledger_leaves_no_backup(state):
    content = (state / LEDGER_FILE).read_bytes()
    (state / LEDGER_FILE).write_bytes(content.replace(b"bob", b"rob"))
    assert "damaged" in command("backup", state, state.with_name("second")).stderr
    assert {path.name for path in state.parent.iterdir()} == {"backup", "state"}
