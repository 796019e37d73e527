"""`dkde site check`."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from dkde.cli.main import dkde as command_line
from dkde.cli.site import check, serve

ROWS = """\
age,seen,arm,secret,kept
40,2024-01-31,none,a,1
forty,2024-02-30,low,b,1
-9,2024-03-01,,c,1
1e2,17,high,d,1
none,2024-03-02,low,e,1
55,,low,f,1
forty,2024-03-03,low,g,1
sixty,never,low,h,0
"""
PRIVATE = ["--release=private", "--epsilon-total=1", "--new-ledger"]


def run(*arguments, env=None):
    result = CliRunner().invoke(command_line, ["site", "check", *map(str, arguments)], env=env)
    return result.exit_code, [" ".join(line.split()) for line in result.output.splitlines()]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "east.csv").write_text(ROWS)
    return tmp_path / "east.csv"


def test_it_takes_every_option_of_serve():
    assert [each.opts for each in check.params] == [each.opts for each in serve.params]


@pytest.mark.parametrize("level", [["--release=rows"], [*PRIVATE, "--read=age=decimal-point"]])
def test_it_shows_what_is_served_and_every_cell_that_cannot_be_read(path, level):
    options = ["--columns=years,seen,arm", "--rename=age=years", "--missing=age=-9"]
    level = [flag.replace("=age=", "=years=") for flag in level]
    state = path.with_name("state")
    status, lines = run(path, *options, "--only=kept=1", *level, "--state", state)
    assert status == 1
    assert lines[:12] == [
        "7 rows would be served.",
        "",
        "column holds values missing unreadable",
        "years numbers 3 2 2",
        "seen dates 4 1 2",
        "arm text 6 1 0",
        "",
        "These cells cannot be read:",
        f"{path}, line 3: seen = '2024-02-30'",
        f"{path}, line 3: years = 'forty'",
        f"{path}, line 5: seen = '17'",
        f"{path}, line 8: years = 'forty'",
    ]
    assert any("--missing" in line and "(2 cells)" in line for line in lines)
    assert not state.exists()


def test_sound_data_passes_with_the_servers_environment(path):
    settings = {"DATA": str(path), "RELEASE": "rows", "COLUMNS": "kept", "LISTEN": "127.0.0.1:0"}
    status, lines = run(env={f"DKDE_SITE_{name}": value for name, value in settings.items()})
    assert (status, lines[-1]) == (0, "kept numbers 8 0 0")


def test_what_would_stop_a_private_site_stops_the_check(path):
    path.write_text("Visits\n\nage,chol\n" + "40,200\n" * 9)
    status, lines = run(path, "--columns=age", *PRIVATE)
    assert status == 1
    assert "--header-line" in lines[-1]


def test_a_column_that_cannot_be_read_does_not_hide_the_others(tmp_path):
    pq.write_table(pa.table({"tags": [[1], [2]], "x": [1, None]}), tmp_path / "a.parquet")
    status, lines = run(tmp_path, "--all-columns", "--release=rows")
    assert status == 1
    assert "x numbers 1 1 0" in lines
    assert "column 'tags' holds neither" in lines[-1]
