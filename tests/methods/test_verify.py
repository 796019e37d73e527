"""`verify`, and the compact methods, over real gRPC."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dkde
from dkde.cli.main import dkde as command_line
from dkde.common.errors import OptionError
from dkde.common.models import file
from dkde.common.protocol import wire
from support.data import mixture
from support.reference import reference_pdf
from support.servers import Servers

ROWS = mixture(3000, 2)
FRAME = pd.DataFrame(ROWS, columns=["x0", "x1"])
SHARDS = {"east": FRAME[:20], "west": FRAME[20:]}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Servers(tmp_path_factory.mktemp("verify"), insecure=True) as servers:
        yield servers.coordinator(*(servers.site(name, rows) for name, rows in SHARDS.items()))


@pytest.fixture(scope="module")
def fed(hub):
    with dkde.connect(str(hub.address), insecure=True) as federation:
        yield federation


def run(hub, *arguments):
    arguments = ["verify", *map(str, arguments), "--coordinator", str(hub.address), "--insecure"]
    return CliRunner().invoke(command_line, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "lattice"},
        {"method": "lattice", "budget": 0.05},
        {"method": "spectral", "budget": "500B", "whiten": True},
        {"budget": "500B"},
        {"budget": "3KB", "tolerance": 1e-3},
    ],
)
def test_the_network_carries_each_method_with_small_headers(fed, options):
    remote, local = (
        fed.fit(seed=1, bandwidth="normal", **options),
        dkde.fit(SHARDS, seed=1, bandwidth="normal", **options),
    )
    np.testing.assert_allclose(remote.pdf(ROWS[:50]), local.pdf(ROWS[:50]), rtol=1e-9)
    assert remote.report.payload_bytes == local.report.payload_bytes
    # Beside the model, a site sends its moments and two envelopes.
    assert all(site.bytes_up < site.payload_bytes + 550 for site in remote.report.sites)


@pytest.mark.parametrize("kernel", ["gaussian", "uniform"])
def test_the_errors_match_integrals_on_a_grid(fed, kernel):
    model = fed.fit("x0", method="sample", kernel=kernel, budget=0.05, seed=0, bandwidth="normal")
    points, width = np.linspace(-9, 9, 4000, retstep=True)
    exact = reference_pdf(ROWS[:, 0], points, model.bandwidth, kernel)
    gaps = np.abs(model.pdf(points) - exact)
    found = fed.verify(model, count=8000, seed=0)
    assert found.largest_error == pytest.approx(gaps.max() / exact.max(), rel=0.05)
    assert found.l2_error == pytest.approx(np.linalg.norm(gaps) / np.linalg.norm(exact), rel=0.1)
    assert found.l1_error == pytest.approx(gaps.sum() * width, rel=0.1)
    assert (found.tolerance, found.holds) == (None, None)


def test_the_command_passes_a_model_that_holds(hub, fed):
    fed.fit(name="good")
    result = run(hub, "good", "--json", "--seed", 0)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["holds"], found["tolerance"]) == (0, True, 1e-4)
    assert 0 < found["largest_error"] == fed.verify("good", seed=0).largest_error < 1e-4


@pytest.mark.parametrize("kernel", ["gaussian", "uniform"])
def test_the_command_fails_a_model_that_misses(hub, fed, tmp_path, kernel):
    fed.fit(kernel=kernel, method="sample", budget=0.05, name=kernel)
    fitted = file.loads(fed.download(kernel), kernel)
    record = replace(fitted.metadata, report=replace(fitted.metadata.report, tolerance=1e-2))
    (path := tmp_path / "boastful.dkde").write_bytes(file.dumps(replace(fitted, metadata=record)))
    result = run(hub, path)
    assert result.exit_code == 1
    assert "relative L2 error" in result.stdout
    assert result.stderr == "Error: the model misses its tolerance of 0.01\n"


def test_what_verify_refuses(fed):
    model = fed.fit()
    with pytest.raises(OptionError, match="whole model"):
        fed.verify(model.marginal(["x0"]))
    with pytest.raises(OptionError, match="at least 1"):
        fed.verify(model, count=0)
    with pytest.raises(OptionError, match="holds no density"):
        fed.verify(fed.fit(method="exact"))


@pytest.mark.parametrize(("columns", "unit"), [(300, 100), (300, 1e-3), (4, 1e90)])
@pytest.mark.parametrize("options", [{}, {"axes": {"x0": "log"}}], ids=["linear", "log"])
def test_a_density_that_a_float_cannot_hold_is_measured(tmp_path, columns, unit, options):
    rows = unit * np.random.default_rng(0).normal(10, 1, (50, columns))
    with Servers(tmp_path, insecure=True) as servers:
        hub = servers.coordinator(servers.site("east", pd.DataFrame(rows).add_prefix("x")))
        with dkde.connect(str(hub.address), insecure=True) as fed:
            found = fed.verify(fed.fit(bandwidth="normal", **options), count=100, seed=0)
    assert found.holds
    assert 0 < found.l1_error < 1e-2 and 0 < found.l2_error < 1e-2


def test_metadata_may_be_longer_than_a_message(tmp_path):
    rows = np.random.default_rng(0).normal(size=(700, 300))
    frame = pd.DataFrame(rows).add_prefix("x").assign(kind=np.arange(len(rows)) % 4)
    with Servers(tmp_path, insecure=True) as servers:
        hub = servers.coordinator(servers.site("east", frame))
        with dkde.connect(str(hub.address), insecure=True) as fed:
            model = fed.fit(label="kind")
            assert len(wire.encode(model.record)) > 2**22
            # These points take two messages.
            exact = fed.exact_logpdf(model.record, rows[:500])
            assert exact == pytest.approx(model.logpdf(rows[:500]), abs=0.01)
            assert fed.verify(model, count=20, seed=0).holds
