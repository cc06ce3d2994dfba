"""Tables in a real redis-server, and in a real cluster of three."""

import traceback

import numpy as np
import pytest

from graphopt import GraphoptError, TableSession
from graphopt.serving import split
from tests.harness import graphopt
from tests.serving.models import IDS, TABLE, check_split, dense_of, lookup, saved


def holder(servers, pattern):
    """The client of the node that has the key, and the key."""
    (found,) = [(each.client, key) for each in servers for key in each.client.keys(pattern)]
    return found


def failure(action, *secrets):
    """The message of the error, whose whole chain must keep the secrets."""
    with pytest.raises(GraphoptError) as caught:
        action()
    printed = "".join(traceback.format_exception(caught.value))
    assert not [secret for secret in secrets if secret in printed]
    return str(caught.value)


@pytest.mark.parametrize("table", [TABLE, TABLE[:, 0].astype(np.float16), TABLE > 0])
def test_a_session_answers_as_the_whole_model(servers, table, tmp_path):
    check_split(lookup(w=table), tmp_path, store=servers[-1].url)
    assert all(server.client.dbsize() for server in servers)


def test_each_distinct_id_is_fetched_once_for_all_lookups(servers, tmp_path):
    model = lookup("a = Gather(w, i) j = Neg(i) b = Gather(w, j) y = Add(a, b)")
    with TableSession(dense_of(model, tmp_path, servers[0].url), servers[0].url) as session:
        for server in servers:
            server.client.config_resetstat()
        session.run(None, {"i": np.int64([1, 1, -1, 49, 25])})
    assert sum(server.client.info("stats")["keyspace_hits"] for server in servers) == 3
    if len(servers) == 1:
        assert servers[0].client.info("commandstats")["cmdstat_mget"]["calls"] == 1


def test_models_share_a_store(servers, tmp_path):
    url = servers[0].url
    first = dense_of(lookup(), tmp_path, url).rename(tmp_path / "first.onnx")
    check_split(lookup(w=TABLE + 1), tmp_path, store=url)
    with TableSession(first, url) as session:
        np.testing.assert_array_equal(session.run(None, IDS[1])[0], TABLE[[7]])


def test_an_id_out_of_range_is_an_error(servers, tmp_path):
    with TableSession(dense_of(lookup(), tmp_path, servers[0].url), servers[0].url) as session:
        assert "id 50 is out of range" in failure(lambda: session.run(None, {"i": np.int64([50])}))


def test_a_store_from_another_model_is_an_error(servers, tmp_path):
    dense = dense_of(lookup(), tmp_path, tmp_path / "elsewhere").rename(tmp_path / "mine.onnx")
    url = servers[0].url
    dense_of(lookup(w=TABLE + 1), tmp_path, url)
    assert "from another model" in failure(lambda: TableSession(dense, url), servers[0].password)


@pytest.mark.parametrize("rest", [None, b"short"])
def test_a_lost_row_is_an_error_and_not_zeros(servers, rest, tmp_path):
    with TableSession(dense_of(lookup(), tmp_path, servers[0].url), servers[0].url) as session:
        client, key = holder(servers, "*:7")
        client.delete(key) if rest is None else client.set(key, rest)
        assert "lacks row 7" in failure(lambda: session.run(None, IDS[1]), servers[0].password)


def test_a_store_that_runs_full_stays_unusable_and_no_model_is_written(servers, tmp_path):
    url, model = servers[0].url, lookup(w=np.ones((20_000, 64), np.float32))
    dense = dense_of(model, tmp_path, tmp_path / "elsewhere").rename(tmp_path / "mine.onnx")
    client = servers[-1].client
    client.config_set("maxmemory", client.info("memory")["used_memory"] + 100_000)
    try:
        assert "maxmemory" in failure(lambda: dense_of(model, tmp_path, url), servers[0].password)
    finally:
        client.config_set("maxmemory", 0)
    assert not (tmp_path / "dense.onnx").exists()
    assert "half filled" in failure(lambda: TableSession(dense, url))


@pytest.fixture
def evicting(servers):
    """The last node has room for a small table, and evicts keys beyond that."""
    client = servers[-1].client
    client.config_set("maxmemory-policy", "allkeys-lru")
    client.config_set("maxmemory", client.info("memory")["used_memory"] + 2_000_000)
    yield client
    client.config_set("maxmemory", 0, "maxmemory-policy", "noeviction")


def test_a_split_stops_before_the_server_evicts(servers, evicting, tmp_path):
    url, evicted = servers[0].url, evicting.info("stats")["evicted_keys"]
    small = split(saved(lookup(), tmp_path), url, tmp_path / "small.onnx", ["w"])
    assert "noeviction" in small.warnings[0]
    large = lookup(w=np.ones((2000, 1024), np.float32))
    assert "does not fit" in failure(lambda: dense_of(large, tmp_path, url), servers[0].password)
    assert evicting.info("stats")["evicted_keys"] == evicted
    assert sum(server.client.dbsize() for server in servers) == len(TABLE) + 1
    assert not (tmp_path / "dense.onnx").exists()


def test_evicted_rows_are_missed_without_the_right_to_ask(servers, evicting, tmp_path):
    for server in servers:
        server.client.execute_command("ACL SETUSER writer on >word ~* +@all -info")
    url, large = f"redis://writer:word@{servers[0].address}", np.ones((2000, 1024), np.float32)
    assert "does not fit" in failure(lambda: dense_of(lookup(w=large), tmp_path, url))


def test_a_store_that_is_down_is_an_error(own_servers, tmp_path):
    first = own_servers[0]
    dense = dense_of(lookup(), tmp_path, first.url)
    expected = f"redis://{first.address}: the store failed"
    with TableSession(dense, first.url) as session:
        for server in reversed(own_servers):  # one node of a cluster, and in the end all
            server.go_down()
            message = failure(lambda: session.run(None, {"i": np.arange(50)}), first.password)
            assert expected in message
    assert expected in failure(lambda: TableSession(dense, first.url), first.password)
    assert expected in failure(lambda: dense_of(lookup(), tmp_path, first.url), first.password)


def test_a_user_who_may_only_read_can_serve(servers, tmp_path):
    dense = dense_of(lookup(), tmp_path, servers[0].url)
    rights = ["on", ">pass/word", "~graphopt:*", "+@read", "+@connection", "+cluster|slots"]
    for server in servers:
        server.client.execute_command("ACL SETUSER", "reader", *rights)
    with TableSession(dense, f"redis://reader:pass%2Fword@{servers[0].address}") as session:
        np.testing.assert_array_equal(session.run(None, IDS[1])[0], TABLE[[7]])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://:{secret}@{address}", "the store failed"),
        ("redis://{address}?password={secret}", "the store failed"),
        ("redis://{address}", "the store failed"),
        ("redis://{address}/{secret}@{address}", "percent-encode"),
        ("redis://:{secret}@{address}?socket_timeout=soon", "does not take this URL"),
        ("redis://:{secret}@{address}?colour=red", "does not take this URL"),
        ("redis:/:{secret}@{address}", "a store is a folder, or a URL"),
        ("reds://:{secret}@{address}", "a store is a folder, or a URL"),
        ("user:{secret}@{address}", "a store is a folder, or a URL"),
    ],
)
def test_a_wrong_url_is_an_error_that_keeps_its_password(
    servers, url, cause, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    secret = "not-the-password"
    url = url.format(secret=secret, address=servers[0].address)
    assert cause in failure(lambda: dense_of(lookup(), tmp_path, url), secret)
    assert [path.name for path in tmp_path.iterdir()] == ["whole.onnx"]


def test_the_command_neither_prints_nor_writes_the_password(servers, tmp_path, monkeypatch):
    server = servers[0]
    monkeypatch.setenv("GRAPHOPT_STORE", server.url)
    done = graphopt("tables", "split", saved(lookup(), tmp_path), "--table", "w")
    assert f"redis://{server.address}" in done.stdout
    assert server.password not in done.stdout + done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["whole.dense.onnx", "whole.onnx"]
    assert server.password.encode() not in (tmp_path / "whole.dense.onnx").read_bytes()
