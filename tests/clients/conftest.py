import socket
import tempfile
from pathlib import Path

import conformance
import pytest
from world import World


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("These clients may only run where there is no network: use tests/clients/run.")


@pytest.fixture(scope="session")
def app_server_schema(tmp_path_factory):
    return conformance.AppServer(tmp_path_factory.mktemp("codex"))


@pytest.fixture
def world(app_server_schema):
    """Afterwards, every message that the binary sent is validated."""
    # Not pytest's own folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory() as root:
        world = World(Path(root).resolve())
        yield world
        world.close()
        assert any(world.records.iterdir()), "nothing was recorded"
        for record in world.records.glob("app-server.*"):
            app_server_schema.check(record)
        for record in world.records.glob("acp.*"):
            conformance.check_acp(record)
        if events := world.sent("exec"):
            conformance.check_exec(events)
