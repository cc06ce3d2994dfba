"""Real Redis servers on loopback, which the tests start and stop."""

import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

HOST = "127.0.0.1"
PASSWORD = "open-sesame-4711"
SLOTS = 16384


class Server:
    def __init__(self, folder, *flags):
        self.password = PASSWORD
        # A port may be taken between our probe and the server's start.
        for _ in range(5):
            self.port, self.bus = free_ports(2)
            command = ["redis-server", "--bind", HOST, "--port", self.port, "--save", ""]
            command += ["--requirepass", PASSWORD, "--cluster-port", self.bus, *flags]
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=folder, stdout=subprocess.PIPE, text=True
            )
            if any("Ready to accept" in line for line in self.process.stdout):
                break
            self.process.communicate()
        else:
            pytest.fail("redis-server did not start")
        self.address = f"{HOST}:{self.port}"
        self.url = f"redis://:{PASSWORD}@{self.address}"
        self.client = pytest.importorskip("redis").Redis.from_url(self.url)
        self._placeholder = socket.socket()

    def go_down(self):
        """The port stays ours, so that no other program can answer on it."""
        self._stop()
        self._placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._placeholder.bind((HOST, self.port))

    def close(self):
        self._stop()
        self._placeholder.close()

    def _stop(self):
        if self.process.returncode is None:
            self.client.close()
            self.process.kill()
            self.process.communicate()


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@contextmanager
def running(folders, count):
    """One server, or a cluster of several."""
    pytest.importorskip("redis", reason="redis-py is not installed")
    if shutil.which("redis-server") is None:
        pytest.skip("redis-server is not installed, so the Redis stores are not tested")
    with ExitStack() as stack:
        servers = []
        for _ in range(count):
            flags = ["--cluster-enabled", "yes" if count > 1 else "no"]
            servers.append(Server(folders.mktemp("redis"), *flags))
            stack.callback(servers[-1].close)
        if count > 1:
            join(servers)
        yield servers


def join(servers):
    for index, server in enumerate(servers):
        cluster = partial(server.client.execute_command, "CLUSTER")
        first, end = (SLOTS * each // len(servers) for each in (index, index + 1))
        cluster("ADDSLOTSRANGE", first, end - 1)
        cluster("SET-CONFIG-EPOCH", index + 1)
        for other in servers[:index]:
            cluster("MEET", HOST, other.port, other.bus)
    for _ in range(1200):
        states = [server.client.execute_command("CLUSTER INFO") for server in servers]
        if all(state["cluster_state"] == "ok" for state in states):
            return
        time.sleep(0.1)
    pytest.fail("the cluster did not form")


@pytest.fixture(scope="module", params=[1, 3], ids=["server", "cluster"])
def shared_servers(request, tmp_path_factory):
    with running(tmp_path_factory, request.param) as servers:
        yield servers


@pytest.fixture
def servers(shared_servers):
    """An empty server, or the three nodes of an empty cluster."""
    for server in shared_servers:
        server.client.flushall()
    return shared_servers


@pytest.fixture(params=[1, 3], ids=["server", "cluster"])
def own_servers(request, tmp_path_factory):
    """As `servers`, for a test that stops them."""
    with running(tmp_path_factory, request.param) as servers:
        yield servers
