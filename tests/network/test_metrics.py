"""What the servers show to Prometheus."""

from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dkde.common import errors
from support.cluster import wait_until
from support.privacy import RANGES, private_sites
from support.servers import ANY_PORT, POINTS, rows_of


def scrape(server):
    """Each value, by the name and then the labels' values in the order of the labels' names."""
    address = server.metrics.address
    with closing(HTTPConnection(address.host, address.port)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_both_servers_count_what_happened(servers):
    east, west = servers.site("east", metrics=ANY_PORT), servers.site("west")
    federation = servers.federation(east, west, declared={"caller": None}, metrics=ANY_PORT)
    assert west.metrics is None
    assert scrape(servers.hub)["dkde_site_up", "caller"] == 0
    servers.site("caller", connect=servers.hub.address)
    model = federation.fit("x", name="m")
    report = next(site for site in model.report.sites if site.name == "east")
    site, hub = scrape(east), scrape(servers.hub)
    assert site["dkde_requests_total", "Summarise"] == model.report.rounds
    assert site["dkde_request_seconds_count", "Summarise"] == model.report.rounds
    assert site["dkde_bytes_total", "sent", "Summarise"] == report.bytes_up
    assert site["dkde_bytes_total", "received", "Summarise"] == report.bytes_down
    assert hub["dkde_site_bytes_total", "received", "east"] == report.bytes_up
    for found in (site, hub):
        assert found["dkde_certificate_days_left", "own"] == pytest.approx(365, abs=0.1)
        assert found["dkde_certificate_days_left", "authority"] == pytest.approx(3650, abs=0.1)

    federation.pdf("m", POINTS)
    with pytest.raises(errors.DataError):
        federation.fit("secret")
    with pytest.raises(errors.NotFoundError):
        federation.pdf("secret", POINTS)
    west.stop(0)
    wait_until(lambda: scrape(servers.hub)["dkde_requests_total", "Fit"] == 2)
    site, hub = scrape(east), scrape(servers.hub)
    assert {key[1:]: count for key, count in hub.items() if key[0] == "dkde_failures_total"} == {
        ("DataError", "Fit"): 1,
        ("NotFoundError", "Evaluate"): 1,
    }
    assert site["dkde_failures_total", "DataError", "Summarise"] == 1
    assert hub["dkde_bytes_total", "sent", "Evaluate"] > 8 * len(POINTS)
    assert [hub["dkde_site_up", name] for name in ("east", "west", "caller")] == [1, 0, 1]
    assert not {"secret", "ada", "m"} & {word for key in (*site, *hub) for word in key}


def test_a_private_site_shows_its_budget_and_nothing_that_depends_on_its_rows(servers, tmp_path):
    tables = {"few": rows_of("few", 30), "all": rows_of("all", 3000)}
    sites = [
        servers.site(each.name, wrap=lambda _, node=each.node: node, metrics=ANY_PORT)
        for each in private_sites(tables, tmp_path / "ledgers")
    ]
    servers.federation(*sites).fit("x", epsilon=2, range={"x": RANGES["x"]})
    few, many = (
        {key: value for key, value in scrape(site).items() if "days" not in key[0]}
        for site in sites
    )
    assert few == many
    assert few["dkde_epsilon_left",] == 48


def test_a_taken_port_is_an_error(servers):
    east = servers.site("east")
    with pytest.raises(errors.Error, match="the port is taken"):
        servers.site("west", metrics=east.address)
