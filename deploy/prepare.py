"""Fill the volumes of docker-compose.yml with certificates and shards, keeping what is there."""

import io
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from dkde.common.rpc.authority import Authority
from dkde.common.rpc.certificates import read_certificate
from dkde.common.rpc.identity import AUTHORITY_FILE, CERTIFICATE_FILE, COORDINATOR, Identity
from dkde.common.storage import write_atomically

# Each site's rows are standard normal about its own centre.
CENTRES = {"north": (0, 3), "east": (3, 0), "west": (-3, 0)}
ROWS = 100_000
RENEW_WITHIN = timedelta(days=30)


def certify(authority: Authority, identity: Identity, folder: Path) -> None:
    path = folder / CERTIFICATE_FILE
    if not path.exists():
        authority.issue(identity, folder)
        print(f"Issued a certificate for {identity}.")
        return
    expires = datetime.fromisoformat(read_certificate(path.read_bytes()).expires)
    if expires < datetime.now(UTC) + RENEW_WITHIN:
        authority.renew(folder)
        print(f"Renewed the certificate of {identity}, which takes effect when it next starts.")


def generate(path: Path, centre: tuple[int, int], seed: int) -> None:
    rows, table = np.random.default_rng(seed).normal(centre, size=(ROWS, 2)), io.BytesIO()
    np.savetxt(table, rows, fmt="%.6f", delimiter=",", header="x,y", comments="")
    write_atomically(path, table.getvalue())


def prepare(root: Path) -> None:
    ca = root / "ca"
    authority = Authority.open(ca) if (ca / AUTHORITY_FILE).exists() else Authority.create(ca)
    sites = [Identity("site", name) for name in CENTRES]
    for identity in (COORDINATOR, Identity("analyst", "analyst"), *sites):
        certify(authority, identity, root / "tls" / identity.name)
    for seed, (name, centre) in enumerate(CENTRES.items()):
        if not any((folder := root / "data" / name).iterdir()):
            generate(folder / f"{name}.csv", centre, seed)


if __name__ == "__main__":
    prepare(Path(sys.argv[1]))
