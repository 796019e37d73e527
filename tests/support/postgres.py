"""A real PostgreSQL server on loopback, which asks for a password."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PASSWORD = "correct-horse-battery"


def programs():
    """The folder of the server's programs, which Debian keeps off the path, or None."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    return next((Path(each).resolve().parent for each in found if each), None)


@dataclass
class Database:
    port: int

    @property
    def url(self):
        return f"postgresql://ada@127.0.0.1:{self.port}/postgres"

    def run(self, script):
        """Run SQL by the server's own client, and return what it prints."""
        client = [programs() / "psql", "-XqAt", "--set=ON_ERROR_STOP=1", self.url]
        environment = os.environ | {"PGPASSWORD": PASSWORD, "PGCLIENTENCODING": "UTF8"}
        done = subprocess.run(client, input=script, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@contextmanager
def running_database():
    # The server refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket() as probe:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            command = [programs() / program, "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-N", "-Uada", "-Amd5", "--pwfile=password", "-EUTF8", "--no-locale")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        run("pg_ctl", "--log=log", f"--options=-F -h 127.0.0.1 -p {port} -k ''", "start")
        try:
            yield Database(port)
        finally:
            run("pg_ctl", "--mode=immediate", "stop")
