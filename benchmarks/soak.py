"""A federation in ordinary life, with every answer checked against the rows.

Its tables grow, three analysts fit and query, certificates are renewed, a site is added, and
another is killed again and again. Run it with `python -m benchmarks.federation soak`.
"""

import itertools
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import dkde
from tests.support.cluster import Cluster, wait_until

COLUMNS = ["x", "y"]
FIRST_ROWS, ROWS_A_SECOND = 10_000, 10
POINTS = np.random.default_rng(0).normal(0, 1.2, (20, 2))
RELOAD_SECONDS, RESTART_SECONDS = 3, 30
# A server's peak memory in the last third may be so much above that in the middle third.
FLAT = 1.05


class Table:
    """A CSV file to which known rows are added. Each line is written in two pieces."""

    def __init__(self, path, seconds):
        rng = np.random.default_rng(list(path.name.encode()))
        size = FIRST_ROWS + 2 * ROWS_A_SECOND * seconds, 2
        self.path, self.rows = path, rng.normal(rng.normal(0, 0.5, 2), 1, size).round(6)
        self.count = FIRST_ROWS
        path.write_text("x,y\n" + "".join(map(self._line, range(FIRST_ROWS))))

    def _line(self, number):
        return "{:.6f},{:.6f}\n".format(*self.rows[number])

    def append(self):
        line = self._line(self.count)
        with self.path.open("a") as file:
            for piece in (line[:-5], line[-5:]):
                time.sleep(0.5 / ROWS_A_SECOND)
                file.write(piece)
                file.flush()
        self.count += 1


def kernel_sum(rows, adjust):
    """The plain Gaussian estimate at the points, with the normal rule's bandwidth in 2-D."""
    widths = adjust * len(rows) ** (-1 / 6) * rows.std(axis=0, ddof=1)
    sums = [np.exp(-(((rows - point) / widths) ** 2).sum(axis=1) / 2).mean() for point in POINTS]
    return np.array(sums) / (2 * np.pi * widths.prod())


def is_close(values, expected, tolerance=1e-4):
    return np.abs(values - expected).max() <= tolerance * expected.max()


class Soak:
    """The servers, and one step of each thing that happens to them."""

    def __init__(self, cluster, seconds):
        self.cluster, self.started, self.seconds = cluster, time.monotonic(), seconds
        names = "east", "north", "west", "late"
        self.tables = {name: Table(cluster.folder / f"{name}.csv", seconds) for name in names}
        self.servers = {name: cluster.site(name, self.tables[name].path) for name in names[:2]}
        self.sites_file = cluster.folder / "sites"
        declared = [each.declaration for each in self.servers.values()]
        self.sites_file.write_text("\n".join([*declared, "west\n"]))
        hub = self.servers["hub"] = cluster.coordinator(flags=["--sites-file", self.sites_file])
        for name in names[2:]:
            flags = ["--connect", hub.address] if name == "west" else []
            self.servers[name] = cluster.site(name, self.tables[name].path, *flags)
        self.ada, self.bob, self.eve = (cluster.connect(name=n) for n in ("ada", "bob", "eve"))
        wait_until(lambda: self.ada.status().ready and self.servers["late"].address)

        self.outcomes, self.counting = Counter(), threading.Lock()
        self.expected = {}  # of each version of ada's model
        self.seen = {}  # each distinct answer to a query, with the version that it must reach
        self.peaks = defaultdict(lambda: [0.0] * 6)
        self.turns, self.last_restart = itertools.cycle(self.servers), 0.0

    @property
    def elapsed(self):
        return time.monotonic() - self.started

    def note(self, what, is_right=True):
        with self.counting:
            self.outcomes[what if is_right else f"WRONG {what}"] += 1

    def repeat(self, step):
        while self.elapsed < self.seconds:
            try:
                step()
            except dkde.Error as error:
                self.note(f"FAILED {step.__name__}: {error}")
                time.sleep(0.5)

    def with_rows(self, ask, counts_of):
        """An answer, and the rows that it says it used. They must be those that were there."""
        before = {name: table.count for name, table in self.tables.items()}
        answer = ask()
        counts = counts_of(answer)
        is_whole = {"east", "north", "west"} <= set(counts)
        within = (before[name] <= n <= self.tables[name].count + 1 for name, n in counts.items())
        self.note("counts of rows", is_whole and all(within))
        return answer, np.concatenate([self.tables[name].rows[:n] for name, n in counts.items()])

    def fit(self, client, columns, **options):
        return self.with_rows(
            lambda: client.fit(columns, replace=True, **options),
            lambda model: {site.name: site.rows for site in model.report.sites},
        )

    def fit_plainly(self):
        # Neighbouring versions differ by far more than the tolerance, so a stale answer shows.
        adjust = 1 + len(self.expected) % 10 / 10
        model, rows = self.fit(self.ada, COLUMNS, name="plain", bandwidth="normal", adjust=adjust)
        version, expected = model.record.model_version, kernel_sum(rows, adjust)
        self.expected[version] = expected
        self.note("plain fits", is_close(model.pdf(POINTS), expected))
        exact = self.bob.pdf("plain", POINTS, exact=True)
        self.note("exact queries", is_close(exact, expected, 1e-9))
        if version - 3 in self.expected:
            earlier = self.eve.model(f"plain@{version - 3}").pdf(POINTS)
            self.note("earlier versions", is_close(earlier, self.expected[version - 3]))

    def fit_automatically(self):
        model, rows = self.fit(self.bob, "x", name="auto")
        below = (rows[:, :1] <= POINTS[:, 0]).mean(axis=0)
        self.note("default fits", np.abs(model.cdf(POINTS[:, 0]) - below).max() < 0.01)
        self.note("listings", self.eve.models()["auto"].owner == "bob")

    def describe(self):
        table, rows = self.with_rows(
            lambda: self.eve.describe("y", p=0.5, by_site=True),
            lambda table: dict(zip(table["site"][1:], table["n"][1:], strict=True)),
        )
        found, column = (table["mean"][0], table["q50"][0]), rows[:, 1]
        self.note("descriptions", np.allclose(found, (column.mean(), np.median(column)), 0, 1e-9))
        self.note("listings", all(job.analyst == "eve" for job in self.eve.jobs()))
        time.sleep(0.5)

    def query(self):
        least = max(self.expected.copy())
        for client in (self.bob, self.eve):
            answer = client.pdf("plain", POINTS).tobytes()
            with self.counting:
                self.seen[answer] = max(least, self.seen.get(answer, 0))
            self.note("queries")
        time.sleep(0.01)

    def check_queries(self):
        """Each answer is that of the version that was stored when it was asked, or of the next."""
        for answer, least in self.seen.items():
            versions = [self.expected[v] for v in range(least, least + 3) if v in self.expected]
            if not any(is_close(np.frombuffer(answer), expected) for expected in versions):
                self.note("queries", is_right=False)

    def operate(self):
        time.sleep(RELOAD_SECONDS)
        if self.elapsed - self.last_restart > RESTART_SECONDS:
            self.servers["north"].restart().wait_for("serving")
            self.last_restart = self.elapsed
            self.note("restarts")
        name, late = next(self.turns), self.servers["late"].declaration
        if self.elapsed > self.seconds / 6 and late not in self.sites_file.read_text():
            self.sites_file.write_text(self.sites_file.read_text() + late)
            name = "hub"
        server = self.servers[name]
        role = ("coordinator",) if name == "hub" else ("site", name)
        self.cluster.authority.renew(self.cluster.tls(*role))
        if (audit := server.state / "audit.jsonl").exists():
            audit.replace(audit.with_suffix(".old"))
        server.popen.send_signal(signal.SIGHUP)
        self.note("reloads")

    def measure(self):
        sixth = min(int(6 * self.elapsed / self.seconds), 5)
        for name, server in self.servers.items():
            try:
                megabytes = psutil.Process(server.popen.pid).memory_info().rss / 1e6
            except psutil.NoSuchProcess:
                continue
            self.peaks[name][sixth] = max(self.peaks[name][sixth], megabytes)
        time.sleep(0.5)

    def run(self):
        # The first fits compile, and give the queries a model.
        self.fit_plainly()
        self.fit_automatically()
        self.started = time.monotonic()
        steps = [table.append for table in self.tables.values()]
        steps += [self.fit_plainly, self.fit_automatically, self.describe, self.query, self.query]
        steps += [self.operate, self.measure]
        with ThreadPoolExecutor(len(steps)) as pool:
            list(pool.map(self.repeat, steps))
        self.check_queries()
        for name, server in self.servers.items():
            for event in ("not reloaded", "internal error"):
                for entry in server.events(event):
                    self.note(f"FAILED {name}: {entry}")


def soak(seconds):
    """Run, print what happened, and return whether all was right and every memory flat."""
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder)) as cluster:
        run = Soak(cluster, seconds)
        run.run()
    for what, count in sorted(run.outcomes.items()):
        print(f"{count:8,} {what}")
    print("peak memory in each sixth, MB, and the last third's over the middle third's:")
    growth = {name: max(peaks[4:]) / max(peaks[2:4]) for name, peaks in run.peaks.items()}
    for name, peaks in run.peaks.items():
        print(f"{name:>8}", *(f"{mb:4.0f}" for mb in peaks), f" {growth[name]:.3f}")
    is_right = not any(what.startswith(("WRONG", "FAILED")) for what in run.outcomes)
    return is_right and max(growth.values()) <= FLAT
