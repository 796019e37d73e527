"""The certificate authority of a federation. Keys are P-256, which gRPC accepts everywhere."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes as PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dkde.common.errors import ExistsError, FormatError, OptionError, RefusedError
from dkde.common.rpc.certificates import Certificate, read_authorities, read_certificate
from dkde.common.rpc.identity import (
    AUTHORITY_FILE,
    CERTIFICATE_FILE,
    KEY_FILE,
    RESERVED_DOMAIN,
    REVOKED_FILE,
    Identity,
    KeyId,
    read_revoked,
)
from dkde.common.storage import make_folder, read_file, write_atomically

AUTHORITY_KEY_FILE = "ca-key.pem"
REQUEST_FILE = "request.pem"
AUTHORITY_DAYS = 3650
DAYS = 365
# Certificates start this much early, for hosts whose clocks are behind.
_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Authority:
    """A folder with the authority's key, and in `issued/` a copy of all that it has signed."""

    folder: Path
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def create(
        cls, folder: Path, days: float = AUTHORITY_DAYS, replaces: Path | None = None
    ) -> "Authority":
        """Make a new key and a self-signed certificate in `folder`.

        It inherits `issued/` from an authority that it `replaces`. So it can renew those
        certificates, and never gives a new key the number of a revoked one.
        """
        inherited = list(replaces.glob("issued/*.pem")) if replaces else []
        if replaces and not inherited:
            raise OptionError(f"{replaces} is not an authority that has issued anything")
        _prepare(folder, AUTHORITY_KEY_FILE, AUTHORITY_FILE)
        for path in inherited:
            write_atomically(make_folder(folder / "issued") / path.name, read_file(path))
        key, subject = _new_key(folder / AUTHORITY_KEY_FILE), _subject("authority", "dkde")
        signing_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _builder(subject, subject, key.public_key(), days)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signing_only, critical=True)
            .sign(key, hashes.SHA256())
        )
        write_atomically(folder / AUTHORITY_FILE, certificate.public_bytes(_PEM))
        return cls(folder, certificate, key)

    @classmethod
    def open(cls, folder: Path) -> "Authority":
        """Read the authority that `create` made in `folder`."""
        try:
            key = serialization.load_pem_private_key(read_file(folder / AUTHORITY_KEY_FILE), None)
            certificate = x509.load_pem_x509_certificate(read_file(folder / AUTHORITY_FILE))
            if isinstance(key, ec.EllipticCurvePrivateKey):
                return cls(folder, certificate, key)
        except (ValueError, TypeError):
            pass
        raise FormatError(f"{folder} does not hold an authority made by `dkde certs init`")

    def issue(
        self,
        identity: Identity,
        out: Path,
        hosts: Sequence[str] = (),
        days: float = DAYS,
        request: bytes | None = None,
    ) -> Certificate:
        """Write a certificate to `out`, for a new key or for the key that signed `request`."""
        names = list(map(_host_name, hosts))
        issued = self._issued()
        if request is None:
            _prepare(out, KEY_FILE, CERTIFICATE_FILE)
            key: PublicKey = _new_key(out / KEY_FILE).public_key()
        else:
            key = _requested_key(request)
            # Otherwise a revoked key could come back under a new number.
            if any(each.parsed.public_key() == key for each in issued):
                raise ExistsError("that key has a certificate; renew it, or request a new key")
            _prepare(out, CERTIFICATE_FILE)
        numbers = [each.key_id.number for each in issued if each.identity == identity]
        return self._sign(KeyId(identity, max(numbers, default=0) + 1), key, names, days, out)

    def renew(self, folder: Path, hosts: Sequence[str] = (), days: float = DAYS) -> Certificate:
        """Replace the certificate in `folder` by a later one. Its key need not be there."""
        old = read_certificate(read_file(folder / CERTIFICATE_FILE))
        if not old.is_signed_by(self.certificate.public_bytes(_PEM)):
            key = old.key_id, old.parsed.public_key()
            if not any(key == (each.key_id, each.parsed.public_key()) for each in self._issued()):
                raise RefusedError(f"the certificate in {folder} is from another authority")
            if (folder / AUTHORITY_FILE).exists() and not self._is_trusted_by(folder):
                raise RefusedError(f"{folder} must first trust both; see `dkde certs trust`")
        names = list(map(_host_name, hosts or old.hosts))
        return self._sign(old.key_id, old.parsed.public_key(), names, days, folder)

    def _issued(self) -> list[Certificate]:
        return [read_certificate(read_file(path)) for path in self.folder.glob("issued/*.pem")]

    def _is_trusted_by(self, folder: Path) -> bool:
        path = folder / AUTHORITY_FILE
        return path.exists() and self.certificate in read_authorities(read_file(path))

    def _sign(
        self, key_id: KeyId, key: PublicKey, hosts: list[x509.GeneralName], days: float, out: Path
    ) -> Certificate:
        identity = key_id.identity
        names = [x509.UniformResourceIdentifier(key_id.uri), *hosts]
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if identity.role != "analyst":
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
            numbers = range(1, key_id.number + 1)
            names += [x509.DNSName(KeyId(identity, number).server_name) for number in numbers]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        signed = (
            _builder(_subject(identity.role, identity.name), self.certificate.subject, key, days)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self.key, hashes.SHA256())
        )
        pem = signed.public_bytes(_PEM)
        copy = f"{identity.role}-{quote(identity.name, safe='')[:200]}-{key_id.number}.pem"
        write_atomically(make_folder(self.folder / "issued") / copy, pem)
        # During a replacement the file also holds the other authority, which has to stay.
        if not self._is_trusted_by(out):
            write_atomically(out / AUTHORITY_FILE, self.certificate.public_bytes(_PEM))
        write_atomically(out / CERTIFICATE_FILE, pem)
        return read_certificate(pem)


def request_certificate(out: Path) -> Path:
    """Make a key in `out`, and beside it the signing request to send in its place."""
    _prepare(out, KEY_FILE)
    builder = x509.CertificateSigningRequestBuilder().subject_name(_subject("request", "dkde"))
    request = builder.sign(_new_key(out / KEY_FILE), hashes.SHA256())
    write_atomically(out / REQUEST_FILE, request.public_bytes(_PEM))
    return out / REQUEST_FILE


def revoke(key_id: KeyId, folder: Path) -> None:
    """Make whoever runs with `--tls folder` refuse this key."""
    read_file(folder / AUTHORITY_FILE)  # Fails unless this is a --tls folder.
    lines = sorted(f"{each.uri}\n" for each in read_revoked(folder) | {key_id})
    write_atomically(folder / REVOKED_FILE, "".join(lines).encode())


def trust(authorities: Sequence[Path], folder: Path) -> None:
    """Make whoever runs with `--tls folder` trust the authorities in these files, and no other."""
    bundle = b""
    for path in authorities:
        found = read_authorities(read_file(path))
        if not found or any(each.issuer != each.subject for each in found):
            raise FormatError(f"{path} is not the certificate of an authority")
        bundle += b"".join(each.public_bytes(_PEM) for each in found)
    if not read_certificate(read_file(folder / CERTIFICATE_FILE)).is_signed_by(bundle):
        raise RefusedError(
            f"the certificate in {folder} is from another authority; name that too, or renew it"
        )
    write_atomically(folder / AUTHORITY_FILE, bundle)


def _prepare(folder: Path, *names: str) -> None:
    """Make the folder, and raise `ExistsError` if it holds any of these files."""
    for name in names:
        if (make_folder(folder) / name).exists():
            raise ExistsError(f"{folder / name} exists, and is never overwritten")


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(path, pem, mode=0o600)
    return key


def _requested_key(pem: bytes) -> PublicKey:
    """Only the key is taken from a request. The authority's operator says whose it is."""
    try:
        request = x509.load_pem_x509_csr(pem)
    except ValueError:
        raise FormatError("that is not a signing request in PEM form") from None
    key = request.public_key()
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
        raise FormatError("the request's key is not P-256")
    if not request.is_signature_valid:
        raise FormatError("the request is not signed by its own key")
    return key


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = host.lower()
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name, re.ASCII) or name.endswith(RESERVED_DOMAIN):
        raise OptionError(f"{host!r} is not a DNS name or IP address that can be certified")
    return x509.DNSName(name)


def _subject(role: str, name: str) -> x509.Name:
    """A subject for display only. X.509 allows it 64 bytes, so the identity is in a URI."""
    short = name.encode()[:64].decode(errors="ignore")
    parts = {NameOID.ORGANIZATIONAL_UNIT_NAME: role, NameOID.COMMON_NAME: short}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items()])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: PublicKey, days: float
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _SKEW)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
