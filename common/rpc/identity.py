"""Who a node is, and the folder of files that proves it."""

import hashlib
import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from dkde.common.errors import FormatError, OptionError
from dkde.common.storage import read_file

ROLES = ("site", "coordinator", "analyst")
# No real host has a name here, and the authority issues none on request.
RESERVED_DOMAIN = "dkde.invalid"

AUTHORITY_FILE = "ca.pem"
CERTIFICATE_FILE = "cert.pem"
KEY_FILE = "key.pem"
REVOKED_FILE = "revoked.txt"


@dataclass(frozen=True)
class Identity:
    """One of the `ROLES`, and a name."""

    role: str
    name: str

    def __post_init__(self) -> None:
        if not (0 < len(self.name) <= 255 and self.name.isprintable()):
            raise OptionError(f"{self.name[:255]!r} cannot be a name: use 1 to 255 characters")

    def __str__(self) -> str:
        return "the coordinator" if self.role == "coordinator" else f"{self.role} {self.name}"


COORDINATOR = Identity("coordinator", "coordinator")


@dataclass(frozen=True)
class KeyId:
    """One of the keys that an identity has been issued, counted from 1. Renewal keeps it."""

    identity: Identity
    number: int

    @classmethod
    def parse(cls, uri: str) -> "KeyId":
        """Read a key's `uri`."""
        match = re.fullmatch(rf"dkde://({'|'.join(ROLES)})/([^/]+)/(\d+)", uri)
        if not match:
            raise FormatError(f"{uri!r} does not name a dkde certificate")
        return cls(Identity(match[1], unquote(match[2])), int(match[3]))

    @property
    def uri(self) -> str:
        """How a certificate and the list of revoked keys name this key."""
        return f"dkde://{self.identity.role}/{quote(self.identity.name, safe='')}/{self.number}"

    @property
    def server_name(self) -> str:
        """A DNS name that only this identity's certificates bear, from this key onwards.

        All that a gRPC client can check of a server's certificate is one name. Asking for this
        one checks the role, the name, and that the key is later than any revoked.
        """
        return f"{hashlib.sha256(self.uri.encode()).hexdigest()[:40]}.{RESERVED_DOMAIN}"


@dataclass(frozen=True)
class TlsFiles:
    """The authorities' certificates, and a node's own certificate and key, as PEM."""

    authority: bytes = field(repr=False)
    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)


@dataclass
class Tls:
    """A `--tls` folder. A reload replaces its `files`, and every new connection then uses those."""

    folder: Path
    files: TlsFiles

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "Tls":
        """Read the folder's files."""
        path = Path(folder).absolute()
        names = (AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE)
        return cls(path, TlsFiles(*(read_file(path / name) for name in names)))

    def revoked(self) -> frozenset[KeyId]:
        """The keys that the folder lists as revoked now."""
        return read_revoked(self.folder)

    def server_name(self, identity: Identity) -> str:
        """The DNS name to require of a server: that of its first key after any revoked one."""
        numbers = [key.number for key in self.revoked() if key.identity == identity]
        return KeyId(identity, max(numbers, default=0) + 1).server_name


def choose_tls(folder: str | os.PathLike[str] | None, insecure: bool) -> Tls | None:
    """The credentials for `--tls` or `--insecure`, of which there must be exactly one."""
    if bool(folder) == insecure:
        raise OptionError("give either --tls DIR (see `dkde certs`) or --insecure")
    return Tls.read(folder) if folder else None


def read_revoked(folder: Path) -> frozenset[KeyId]:
    """The keys that a folder lists as revoked. Not cached, so revoking needs no restart."""
    path = f"{folder}/{REVOKED_FILE}"
    return _parse_revoked(read_file(Path(path))) if os.access(path, os.F_OK) else frozenset()


@lru_cache(16)
def _parse_revoked(content: bytes) -> frozenset[KeyId]:
    try:
        return frozenset(map(KeyId.parse, content.decode(errors="replace").split()))
    except FormatError as error:
        raise FormatError(f"{REVOKED_FILE} is damaged: {error}") from None
