"""Real site and coordinator processes on loopback, with mutual TLS.

    with Cluster(tmp_path) as cluster:
        east = cluster.site("east", path, "--columns", "a,b")    # starts, and does not wait
        cluster.coordinator(east, "dialler")                     # a bare name dials out
        cluster.site("dialler", path, "--connect", cluster.hub.address)
        cluster.connect().fit(["a", "b"], name="m")
        cluster.run("query", "m", "--at", "1,2").stdout

A site gets `--release rows`, `--all-columns` and `--listen` unless its flags say otherwise.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cached_property

import dkde
from dkde.common.rpc.authority import Authority
from dkde.common.rpc.identity import Identity

DKDE = [sys.executable, "-P", "-m", "dkde"]


def wait_until(condition, seconds=120):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def run(*arguments, env=None):
    """Run the command line, free of the developer's own DKDE_ settings."""
    command = [*DKDE, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=_environment(env))


def _environment(extra):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("DKDE_")}
    return inherited | {key: str(value) for key, value in (extra or {}).items()}


class Process:
    """A server, which logs to `log` and keeps its state in `state`."""

    def __init__(self, name, command, state, env=None):
        self.name, self.state, self.log = name, state, state.with_suffix(".log")
        self.command, self._env = [*map(str, command), "--state", str(state)], _environment(env)
        self.start()

    def start(self):
        with self.log.open("w") as log:
            self.popen = subprocess.Popen(self.command, stderr=log, env=self._env)

    def restart(self):
        """Kill it if it runs, and start it on the same port."""
        if self.address:
            self.command += ["--listen", self.address]
        self.kill()
        self.start()
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def events(self, name):
        lines = self.log.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == name]

    def wait_for(self, event):
        wait_until(lambda: self.events(event) or self.popen.poll() is not None)
        assert self.events(event), self.log.read_text()
        return self.events(event)[-1]

    @cached_property
    def address(self):
        return self.wait_for("serving").get("address")

    @property
    def declaration(self):
        """For a parent's --site or --child."""
        return f"{self.name}={self.address}"

    def audit(self):
        return [json.loads(line) for line in (self.state / "audit.jsonl").read_text().splitlines()]


class Cluster(ExitStack):
    def __init__(self, folder, insecure=False):
        super().__init__()
        self.folder, self.insecure = folder, insecure
        self.authority = Authority.create(folder / "ca")

    def tls(self, role, name=None):
        """The --tls folder of an identity, issued on first use."""
        folder = self.folder / f"tls-{role}-{name or role}"
        if not folder.exists():
            self.authority.issue(Identity(role, name or role), folder)
        return folder

    def site(self, name, data, *flags, program=DKDE, env=None):
        defaults = {
            ("--release",): ["--release", "rows"],
            ("--columns", "--all-columns"): ["--all-columns"],
            ("--listen", "--connect"): ["--listen", "127.0.0.1:0"],
            ("--tls", "--insecure"): self._security("site", name),
        }
        command = [*program, "site", "serve", data, "--name", name, *flags]
        for overriding, default in defaults.items():
            command += [] if set(overriding) & set(flags) else default
        return self._start(name, command, env)

    def coordinator(self, *sites, flags=(), name="hub", program=DKDE, env=None):
        """Start `hub`, over sites that are each a `Process` or a --site value."""
        command = [*program, "coordinator", "serve", "--listen", "127.0.0.1:0"]
        for site in sites:
            command += ["--site", getattr(site, "declaration", site)]
        self.hub = self._start(name, [*command, *self._security("coordinator"), *flags], env)
        return self.hub

    def connect(self, role="analyst", name="ada"):
        tls = None if self.insecure else self.tls(role, name)
        return self.enter_context(dkde.connect(self.hub.address, tls, self.insecure))

    def run(self, *arguments):
        """Run a client's command against the coordinator."""
        return run(*arguments, "--coordinator", self.hub.address, *self._security("analyst", "ada"))

    def _security(self, role, name=None):
        return ["--insecure"] if self.insecure else ["--tls", self.tls(role, name)]

    def _start(self, name, command, env):
        process = Process(name, command, self.folder / f"state-{name}", env)
        self.callback(process.kill)
        return process
