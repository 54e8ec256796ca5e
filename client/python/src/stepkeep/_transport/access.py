"""The addresses that a client connects to, its credentials, and how it verifies the sidecar."""

import codecs
import ipaddress
import os
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypedDict

import grpc

from stepkeep._errors import Invalid

# One address, or several: in a list, or with commas between them.
Addresses: TypeAlias = str | Sequence[str] | None

_STORE_KEY = "stepkeep-store"

_File = str | os.PathLike[str] | None


class AccessOptions(TypedDict, total=False):
    """Credentials and TLS settings. Passing any of the three files turns TLS on.

    Each option defaults to an environment variable. For example, `tls_ca` defaults to $STEPKEEP_TLS_CA.
    """

    token: str | None
    tls_ca: _File
    client_cert: _File
    client_key: _File
    insecure: bool


def _split(addresses: str) -> list[str]:
    """Splits addresses at commas. Every address has a colon, so a part with none continues the unix path before it."""
    found: list[str] = []
    in_path = False
    for part in addresses.split(","):
        if not part.strip():
            in_path = False
        elif in_path and ":" not in part:
            found[-1] += "," + part
        else:
            found.append(part)
            in_path = part.strip().startswith("unix:")
    return [address.strip() for address in found] or [addresses]


def _target(address: str) -> tuple[str, bool]:
    """Returns gRPC's name for an address, and whether that is on this machine."""
    path = re.fullmatch(r"unix:(?://)?+(.+)", address)
    if path:
        return f"unix:{path[1]}", True
    tcp = re.fullmatch(r"(?:tls://)?(\[[^]/]+]|[^:/\s]*):([0-9]{1,5})", address)
    if not tcp or int(tcp[2]) > 65535:
        raise Invalid(
            f"{address!r} is not an address; use host:port, as in 127.0.0.1:7420, tls://host:port or unix:///path"
        )
    host = tcp[1] or "127.0.0.1"
    try:
        local = ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        local = host == "localhost"
    return f"dns:///{host}:{tcp[2]}", local


def _read(path: str) -> str:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise Invalid(f"{path} cannot be read: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", "replace").strip()
    if text:
        return text
    raise Invalid(f"{path} is empty")


def _credentials(ca: str, cert: str, key: str) -> grpc.ChannelCredentials:
    if bool(cert) != bool(key):
        raise Invalid("a client certificate needs both STEPKEEP_CLIENT_CERT and STEPKEEP_CLIENT_KEY, or their options")
    pems = [_read(path).encode() if path else None for path in (ca, key, cert)]
    # gRPC accepts malformed files, and then only fails to connect. So they are checked here.
    check = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        problem = f"{ca} has no certificate in PEM"
        if ca:
            check.load_verify_locations(ca)
        problem = f"{cert} and {key} are no certificate and key"
        if cert:
            check.load_cert_chain(cert, key, password="")
    except ssl.SSLError as error:
        raise Invalid(f"{problem}: {error}") from None
    return grpc.ssl_channel_credentials(*pems)


@dataclass
class Endpoint:
    """One sidecar's address, as it was written and as gRPC takes it."""

    address: str
    target: str
    tls: grpc.ChannelCredentials | None

    def channel(self, options: list[tuple[str, int]]) -> grpc.Channel:
        if self.tls:
            return grpc.secure_channel(self.target, self.tls, options)
        return grpc.insecure_channel(self.target, options)

    def advice(self, trouble: str) -> str:
        """Returns advice if gRPC's message about a failed connection suggests a TLS problem.

        gRPC gives no other detail.
        """
        if "WRONG_VERSION_NUMBER" in trouble:
            return "it does not serve TLS; leave out tls:// and the certificates"
        if re.search("CERTIFICATE_VERIFY_FAILED|verification|Peer name", trouble, re.IGNORECASE):
            return "its certificate is not trusted; set STEPKEEP_TLS_CA to its authority's file, and dial a name it has"
        if not re.search("ALERT|closed|reset|Broken pipe|TSI_|wrap failed|End of", trouble):
            return ""
        if self.tls:
            return (
                "it hung up, and probably wants a valid client certificate; "
                "set STEPKEEP_CLIENT_CERT and STEPKEEP_CLIENT_KEY"
            )
        return "it hung up, and probably serves TLS; use tls://, and a client certificate if it needs one"


class Access:
    """Validated connection settings. It refuses a token that would cross the network unencrypted."""

    def __init__(self, addresses: Addresses, options: AccessOptions) -> None:
        unknown = options.keys() - AccessOptions.__optional_keys__
        if unknown:
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        if not isinstance(addresses, str):
            addresses = ",".join(addresses or ())
        given = _split(addresses or os.environ.get("STEPKEEP_ADDR") or "127.0.0.1:7420")
        files = {}
        for name in ("tls_ca", "client_cert", "client_key"):
            variable = f"STEPKEEP_{name.upper()}"
            path: Any = options.get(name) or os.environ.get(variable)
            files[variable] = os.path.abspath(path) if path else ""

        token = options.get("token") or os.environ.get("STEPKEEP_TOKEN", "")
        if not token and (file := os.environ.get("STEPKEEP_TOKEN_FILE")):
            token = _read(file)
        token = token.removeprefix("\ufeff").strip()
        insecure = options.get("insecure", os.environ.get("STEPKEEP_INSECURE") == "true") is True
        if re.search("[^!-~]", token):
            raise Invalid(
                "the token has a space, or a character that is not ASCII; "
                "give the one word that stepkeep token add printed"
            )
        endpoints: dict[tuple[str, bool], Endpoint] = {}
        for address in given:
            (target, local) = _target(address)
            named_tls = address.startswith("tls://")
            tls = _credentials(*files.values()) if named_tls or any(files.values()) else None
            if token and not (tls or local or insecure):
                raise Invalid(
                    "the token would cross the network in the clear; "
                    f"use the address tls://{address}, or set STEPKEEP_INSECURE=true"
                )
            endpoints.setdefault((target, named_tls), Endpoint(address, target, tls))
        self.endpoints = list(endpoints.values())
        self._authorization = (("authorization", f"Bearer {token}"),) if token else ()
        self._store = os.environ.get("STEPKEEP_STORE_ID", "").strip()
        if re.search("[^0-9a-fA-F]", self._store):
            raise Invalid("$STEPKEEP_STORE_ID is not a store's ID; give the one that stepkeep health shows")
        # The same settings for the stepkeep binary. They go in its environment, since other users can see its
        # arguments.
        self.variables = files | {
            "STEPKEEP_TOKEN": token,
            "STEPKEEP_TOKEN_FILE": "",
            "STEPKEEP_INSECURE": str(insecure).lower(),
        }

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The gRPC metadata to send with every call."""
        return (*self._authorization, (_STORE_KEY, self._store)) if self._store else self._authorization

    def pin_store(self, header: Any) -> None:
        """Pins the client to the first store that a sidecar names. A different store would run its steps again."""
        self._store = self._store or dict(header or ()).get(_STORE_KEY, "")
        self.variables["STEPKEEP_STORE_ID"] = self._store
