"""Files, the network and the command line, each against the least that the job could cost."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import duckdb
import grpc
import numpy as np
import pyarrow

import dkde
from dkde.common.arrays import Floats
from dkde.common.rpc.authority import Authority
from dkde.common.rpc.identity import COORDINATOR, Identity, Tls

from .timing import Result, mixture, race, within

DKDE = str(Path(sys.executable).with_name("dkde"))
_CHUNK = 2**20

_ECHO_SERVER = """
import grpc, sys, pathlib, concurrent.futures
address, *pems = sys.argv[1:]
authority, key, certificate = (pathlib.Path(pem).read_bytes() for pem in pems)
server = grpc.server(concurrent.futures.ThreadPoolExecutor(4))
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("echo", {
    "Empty": grpc.unary_unary_rpc_method_handler(lambda request, _: b""),
    "Half": grpc.stream_stream_rpc_method_handler(lambda ps, _: (p[:len(p) // 2] for p in ps)),
})])
server.add_secure_port(address, grpc.ssl_server_credentials([(key, certificate)], authority, True))
server.start()
server.wait_for_termination()
"""


def write_table(rows: Floats, path: Path) -> Path:
    table = pyarrow.table({f"x{axis}": column for axis, column in enumerate(rows.T)})
    relation = duckdb.from_arrow(table)
    (relation.write_csv if path.suffix == ".csv" else relation.write_parquet)(str(path))
    return path


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def files() -> Iterator[Result]:
    """Reading a shard, and querying a file of points."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), mixture(10**7, 2)
        for path in (folder / "rows.parquet", folder / "rows.csv"):
            write_table(rows, path)
            # The method exact stops after the first round.
            with dkde.local([path]) as fed:
                times = race(
                    partial(fed.fit, ["x0", "x1"], method="exact"),
                    lambda path=path: duckdb.sql(
                        f"SELECT sum(x0), sum(x1) FROM '{path}'"
                    ).fetchall(),
                )
            yield within(
                f"A site's pass over 10⁷ rows of {path.suffix}, against DuckDB", *times, 1.5
            )

        dkde.fit(rows).save(model := folder / "m.dkde")
        many = write_table(rows[: 10**6], folder / "many.csv")
        few = write_table(rows[:20_000], folder / "few.csv")
        ours, start_up, copy = race(
            partial(run, DKDE, "query", model, "--points", many),
            partial(run, DKDE, "query", model, "--points", few),
            lambda: duckdb.sql(f"COPY (FROM '{many}') TO '{folder / 'copy.csv'}'"),
            patience=15,
        )
        work = "dkde query --points, 10⁶ rows, against DuckDB's copy"
        yield within(work, (ours - start_up) / 0.98, copy, 2)


def ten_sites() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        shards = enumerate(np.split(mixture(10**7, 2), 10))
        paths = [write_table(rows, Path(folder, f"site{k}.parquet")) for k, rows in shards]
        with dkde.local(paths) as fed:
            times = race(partial(fed.fit, ["x0", "x1"]), partial(dkde.fit, paths), patience=10)
    yield within("Fit over ten site processes with TLS, against one process", *times, 2)


def coordinator() -> Iterator[Result]:
    """Queries through a coordinator's process, with TLS, against a bare gRPC server's."""
    rows = mixture(10**6, 2)
    with served([rows]) as (fed, options, echo):
        model = fed.fit(name="m")
        empty = echo.unary_unary("/echo/Empty")
        times = race(partial(fed.pdf, "m", rows[:1]), partial(empty, b""))
        yield within("One point through the coordinator, against an empty call", *times, 2)

        def echo_bytes() -> object:
            content = memoryview(rows).cast("B")
            parts = (bytes(content[at : at + _CHUNK]) for at in range(0, len(content), _CHUNK))
            return b"".join(echo.stream_stream("/echo/Half")(parts))

        ours, *floor = race(partial(fed.pdf, "m", rows), echo_bytes, partial(model.pdf, rows))
        yield within("10⁶ points through it, against an echo and pdf", ours, sum(floor), 2)
        times = race(
            partial(run, DKDE, "query", "m", "--at", "0,1", *options),
            partial(run, sys.executable, "-c", "import grpc, numpy, click"),
        )
        yield within("dkde query --at, against importing grpc, numpy and click", *times, 2)


@contextmanager
def served(shards: Sequence[Floats]) -> Iterator[tuple[dkde.Federation, list[str], grpc.Channel]]:
    """Sites and a coordinator as processes: a client, its options, and a channel to an echo."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        authority = Authority.create(folder / "ca")

        def issue(identity: Identity) -> Path:
            authority.issue(identity, folder / identity.name)
            return folder / identity.name

        def start(address: str, *command: object) -> None:
            process = subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.terminate)
            _wait_for(address)

        declared = []
        for number, rows in enumerate(shards):
            own, address = issue(Identity("site", f"site{number}")), _free_address()
            start(
                address, DKDE, "site", "serve", write_table(rows, own / "rows.parquet"),
                "--listen", address, "--release", "rows", "--all-columns",
                "--tls", own, "--state", own,
            )  # fmt: skip
            declared += ["--site", f"{own.name}={address}"]
        hub, address, me = issue(COORDINATOR), _free_address(), issue(Identity("analyst", "me"))
        options = ["--listen", address, "--tls", hub, "--state", hub, *declared]
        start(address, DKDE, "coordinator", "serve", *options)

        pems, echo = ("ca.pem", "key.pem", "cert.pem"), _free_address()
        start(echo, sys.executable, "-c", _ECHO_SERVER, echo, *(hub / pem for pem in pems))
        credentials = grpc.ssl_channel_credentials(*((me / pem).read_bytes() for pem in pems))
        names = [("grpc.ssl_target_name_override", Tls.read(me).server_name(COORDINATOR))]
        yield (
            stack.enter_context(dkde.connect(address, me)),
            ["--coordinator", address, "--tls", os.fspath(me)],
            stack.enter_context(grpc.secure_channel(echo, credentials, names)),
        )


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def _wait_for(address: str) -> None:
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0:
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens at {address}")
