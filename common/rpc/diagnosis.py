"""Why a connection failed. gRPC says little more than "Socket closed", so this probes the peer."""

import os
import socket
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network

from dkde.common.errors import Error, RefusedError, UnreachableError
from dkde.common.rpc.address import Address
from dkde.common.rpc.certificates import own_certificate, read_certificate
from dkde.common.rpc.faults import one_line
from dkde.common.rpc.identity import Identity, Tls

# In the order in which gRPC reads them.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
_EXEMPTION_VARIABLES = ("no_grpc_proxy", "no_proxy")
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


def diagnose(
    address: Address, expected: Identity, tls: Tls | None, details: str, seconds: float
) -> Error:
    """The reason for a failure. It is an `UnreachableError` only if waiting might help."""
    try:
        if tls:
            own_certificate(tls)
        if hint := proxy_hint(address):
            return UnreachableError(f"cannot reach {address} ({one_line(details)}){hint}")
        _compare(address, expected, tls, _certificate_at(address, seconds))
    except Error as error:
        return error
    except TimeoutError:
        return UnreachableError(f"{address} does not answer")
    except (ssl.SSLError, ConnectionResetError):
        pass
    except (OSError, UnicodeError) as error:
        return UnreachableError(f"cannot reach {address}: {getattr(error, 'strerror', error)}")
    return UnreachableError(f"the connection to {address} failed: {one_line(details)}")


def proxy_hint(address: Address) -> str:
    """A clause that names any proxy variable that applies. Its value may hold a password."""
    if address.is_local or not (variable := proxy_variable(address.host)):
        return ""
    exemptions = _first_set(_EXEMPTION_VARIABLES) or "no_proxy"
    return f"; the proxy in ${variable} is in the way unless {address.host} is in ${exemptions}"


def proxy_variable(host: str) -> str | None:
    """The variable whose proxy gRPC would use for a host. Its rules are not Python's or curl's."""
    variable, exemptions = _first_set(_PROXY_VARIABLES), _first_set(_EXEMPTION_VARIABLES)
    if variable is None or not os.environ[variable].startswith("http://"):
        return None
    entries = os.environ[exemptions].split(",") if exemptions else []
    return None if any(_exempts(entry.strip(), host) for entry in entries) else variable


def _first_set(variables: tuple[str, ...]) -> str | None:
    """Even an empty value hides the later variables."""
    return next((name for name in variables if name in os.environ), None)


def _exempts(entry: str, host: str) -> bool:
    """An entry is a host, a domain, or a network such as 10.0.0.0/8. `*` is not special."""
    if "/" in entry:
        with suppress(ValueError):
            return ip_address(host) in ip_network(entry, strict=False)
    return f".{host}".lower().endswith(f".{entry.removeprefix('.')}".lower())


def _certificate_at(address: Address, seconds: float) -> bytes | None:
    """The server's certificate, unverified; None if it speaks plaintext. No data is sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with socket.create_connection((address.host, address.port), seconds) as connection:
        try:
            with context.wrap_socket(connection) as secured:
                return ssl.DER_cert_to_PEM_cert(secured.getpeercert(True) or b"").encode()
        except ssl.SSLError as error:
            if error.reason in _NOT_TLS:
                return None
            raise


def _compare(address: Address, expected: Identity, tls: Tls | None, pem: bytes | None) -> None:
    """Raise `RefusedError` if the server's certificate, or its lack of one, is the problem."""
    if tls is None:
        if pem:
            raise RefusedError(f"{address} uses TLS, but its caller was given --insecure")
        return
    if pem is None:
        raise RefusedError(f"{address} does not use TLS; give --tls or --insecure to both ends")
    try:
        certificate = read_certificate(pem)
    except Error:
        raise RefusedError(
            f"the certificate at {address} is not dkde's; a proxy may be in the way"
        ) from None
    if not certificate.is_signed_by(tls.files.authority):
        raise RefusedError(f"the certificate at {address} is from another authority")
    certificate.require_identity(expected, f"at {address}")
    revoked = tls.revoked()
    certificate.require_current(revoked)
    if any(key.identity == expected and key.number > certificate.key_id.number for key in revoked):
        raise RefusedError(f"the certificate at {address} is older than one that was revoked")
