"""The budget of a private site."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from dkde.common import errors
from dkde.site_node.ledger import LEDGER_FILE, Ledger

SPENDER = """
import sys
from pathlib import Path
from dkde.site_node.ledger import Ledger

ledger = Ledger.open(Path(sys.argv[1]), 50)
for number in range(4000):
    ledger.buy(str(number).encode(), 0.01, "ada", bytes(100_000))
    print(number, flush=True)
"""


def buy(ledger, question, epsilon, answer=b"answer"):
    with suppress(errors.RefusedError):
        return ledger.buy(str(question).encode(), epsilon, "ada", answer).content


def test_ten_tenths_make_one(tmp_path):
    ledger = Ledger.open(tmp_path, 1, new=True)
    assert [buy(ledger, number, 0.1) for number in range(11)] == [b"answer"] * 10 + [None]
    assert Ledger.open(tmp_path, 1).epsilon_left() == 0


def test_concurrent_requests_cannot_overspend(tmp_path):
    Ledger.open(tmp_path, 1, new=True)
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda n: buy(Ledger.open(tmp_path, 1), n, 0.3), range(12)))
    assert answers.count(b"answer") == 3


def test_concurrent_repeats_get_one_answer_for_one_price(tmp_path):
    ledger = Ledger.open(tmp_path, 1, new=True)
    with ThreadPoolExecutor(12) as pool:
        answers = set(pool.map(lambda n: buy(ledger, "same", 0.3, bytes([n])), range(12)))
    assert (len(answers), ledger.epsilon_left()) == (1, 0.7)


def test_every_answer_given_before_a_kill_has_been_paid_for(tmp_path):
    ledger = Ledger.open(tmp_path, 50, new=True)
    command = [sys.executable, "-P", "-c", SPENDER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as spender:
        given = [spender.stdout.readline() for _ in range(20)]
        spender.kill()
        given += spender.stdout.readlines()
    assert spender.returncode == -signal.SIGKILL
    assert round(100 * (50 - ledger.epsilon_left())) - len(given) in (0, 1)
    assert ledger.look_up(str(len(given) - 1).encode(), 50, "ada").content == bytes(100_000)


def test_a_missing_ledger_is_never_made_again(tmp_path):
    with pytest.raises(errors.StorageError, match="--new-ledger"):
        Ledger.open(tmp_path, 1)
    ledger = Ledger.open(tmp_path, 1, new=True)
    (tmp_path / LEDGER_FILE).unlink()
    with pytest.raises(errors.StorageError, match="nothing may leave"):
        buy(ledger, 0, 0.1)
    assert not (tmp_path / LEDGER_FILE).exists()


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_damaged_ledger_is_an_error(tmp_path, content):
    (tmp_path / LEDGER_FILE).write_bytes(content)
    with pytest.raises(errors.StorageError, match="ledger cannot be read"):
        Ledger.open(tmp_path, 1)


def test_a_new_ledger_never_replaces_one_in_use(tmp_path):
    Ledger.open(tmp_path, 1, new=True)
    buy(Ledger.open(tmp_path, 1, new=True), 0, 0.4)
    with pytest.raises(errors.OptionError, match="leave out --new-ledger"):
        Ledger.open(tmp_path, 1, new=True)
    assert Ledger.open(tmp_path, 1).epsilon_left() == 0.6


def test_a_smaller_delta_counts_what_was_spent_at_a_larger(tmp_path):
    buy(Ledger.open(tmp_path, 1, 1e-2, new=True), 0, 0.5)
    assert buy(Ledger.open(tmp_path, 1, 1e-12), 1, 0.5) is None
    assert buy(Ledger.open(tmp_path, 1, 1e-2), 1, 0.5) == b"answer"


@pytest.mark.parametrize(("total", "delta"), [(0, 1e-6), (float("inf"), 1e-6), (1, 0), (1, 0.5)])
def test_a_budget_that_means_nothing_is_refused(tmp_path, total, delta):
    with pytest.raises(errors.OptionError, match="must be between"):
        Ledger.open(tmp_path, total, delta, new=True)
