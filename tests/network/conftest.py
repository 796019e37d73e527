import pytest

from support.servers import Servers


@pytest.fixture
def servers(tmp_path):
    with Servers(tmp_path) as servers:
        yield servers


@pytest.fixture
def plain_servers(tmp_path):
    with Servers(tmp_path / "plain", insecure=True) as servers:
        yield servers
