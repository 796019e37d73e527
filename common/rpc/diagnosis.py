"""Why a connection failed. gRPC says little more than "Socket closed", so this probes the peer."""

import os
import socket
import ssl
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from dkde.common.errors import Error, RefusedError, UnreachableError
from dkde.common.rpc.address import Address
from dkde.common.rpc.certificates import own_certificate, read_certificate
from dkde.common.rpc.faults import one_line
from dkde.common.rpc.identity import Identity, Tls

# In the order in which gRPC reads them.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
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
    variables = [name for name in _PROXY_VARIABLES if os.environ.get(name)]
    exempt = {"no": os.getenv("no_grpc_proxy") or os.getenv("no_proxy", "")}  # noqa: SIM112
    if not variables or address.is_local or proxy_bypass_environment(address.host, exempt):
        return ""
    return f"; the proxy in ${variables[0]} is in the way unless {address.host} is in $no_proxy"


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
