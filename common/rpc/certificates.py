"""Reading certificates, and saying what is wrong with one."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from dkde.common.errors import FormatError, RefusedError
from dkde.common.rpc.identity import AUTHORITY_FILE, KEY_FILE, RESERVED_DOMAIN, Identity, KeyId, Tls


@dataclass(frozen=True)
class Certificate:
    """A certificate from a dkde authority, with the key and the hosts that it names."""

    parsed: x509.Certificate
    key_id: KeyId
    hosts: tuple[str, ...]

    @property
    def identity(self) -> Identity:
        """Whose certificate it is."""
        return self.key_id.identity

    @cached_property
    def period(self) -> tuple[datetime, datetime]:
        """The start and the end of its validity."""
        return self.parsed.not_valid_before_utc, self.parsed.not_valid_after_utc

    @property
    def expires(self) -> str:
        """The end of its validity, in ISO format."""
        return self.period[1].isoformat()

    def is_signed_by(self, authorities: bytes) -> bool:
        """True if an authority with one of these PEM certificates issued it."""
        return _is_signed_by(self.parsed, authorities)

    def require_current(self, revoked: frozenset[KeyId] = frozenset()) -> None:
        """Raise `RefusedError` if it has expired, is not yet valid, or is revoked."""
        (start, end), now = self.period, datetime.now(UTC)
        if now > end:
            raise self._refusal(f"expired on {end:%Y-%m-%d %H:%M} UTC; see `dkde certs renew`")
        if now < start:
            raise self._refusal(f"is not valid until {start:%Y-%m-%d %H:%M} UTC; check the clocks")
        if self.key_id in revoked:
            raise self._refusal("has been revoked")

    def require_identity(self, expected: Identity, where: str) -> None:
        """Raise `RefusedError` if it is someone else's. `where` says where it was found."""
        if self.identity != expected:
            raise RefusedError(f"the certificate {where} is for {self.identity}, not {expected}")

    def _refusal(self, problem: str) -> RefusedError:
        return RefusedError(f"the certificate of {self.identity} {problem}")


@lru_cache(1024)
def read_certificate(pem: bytes) -> Certificate:
    """Parse a certificate, without checking its signature or its dates."""
    try:
        parsed = x509.load_pem_x509_certificate(pem)
        names = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
    except (ValueError, x509.ExtensionNotFound):
        raise FormatError("the certificate was not made by `dkde certs issue`") from None
    hosts = (*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress))
    real_hosts = tuple(host for host in map(str, hosts) if not host.endswith(RESERVED_DOMAIN))
    return Certificate(parsed, KeyId.parse(uri), real_hosts)


def read_authorities(pem: bytes) -> list[x509.Certificate]:
    """The certificates of one authority, or of two during a replacement. None if any is damaged."""
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


@lru_cache(1024)
def _is_signed_by(certificate: x509.Certificate, authorities: bytes) -> bool:
    for authority in read_authorities(authorities):
        with suppress(ValueError, TypeError, InvalidSignature):
            certificate.verify_directly_issued_by(authority)
            return True
    return False


def expiry_of(tls: Tls | None) -> str | None:
    """When the node's own certificate expires, in ISO format."""
    return read_certificate(tls.files.certificate).expires if tls else None


def require_trusted(peer: Certificate, tls: Tls) -> None:
    """Raise `RefusedError` if a connection with `peer` could not be made now.

    TLS checks the two certificates only on connecting, and a connection may last for months.
    """
    files = tls.files
    read_certificate(files.certificate).require_current()
    peer.require_current(tls.revoked())
    if not peer.is_signed_by(files.authority):
        raise RefusedError(f"the certificate of {peer.identity} is from another authority")


def reload_certificates(tls: Tls) -> None:
    """Use what the folder holds now. If that would not do, raise and change nothing."""
    fresh = Tls.read(tls.folder)
    own_certificate(fresh, read_certificate(tls.files.certificate).identity)
    fresh.revoked()
    if fresh.files != tls.files:
        tls.files = fresh.files


def own_certificate(tls: Tls, expected: Identity | None = None) -> Certificate:
    """The node's own certificate. Raises if its peers would not accept it."""
    files = tls.files
    certificate = read_certificate(files.certificate)
    try:
        key = load_pem_private_key(files.key, None)
    except (ValueError, TypeError):
        raise FormatError(f"{tls.folder / KEY_FILE} is not an unencrypted key") from None
    if key.public_key() != certificate.parsed.public_key():
        raise FormatError(f"the key and the certificate in {tls.folder} do not belong together")
    if not read_authorities(files.authority):
        raise FormatError(f"{tls.folder / AUTHORITY_FILE} does not hold only certificates")
    if not certificate.is_signed_by(files.authority):
        raise FormatError(f"the certificate in {tls.folder} is not from the authority there")
    if expected:
        certificate.require_identity(expected, f"in {tls.folder}")
    certificate.require_current()
    return certificate
