"""Who may call the server. A web page in the user's browser must not reach it unasked."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tinygrad.models.serving.options import ApiError


@dataclass(frozen=True)
class Access:
    key: str | None = field(default=None, repr=False)
    hosts: Collection[str] = ()  # names that it goes by, besides localhost and addresses
    origins: Collection[str] = ()

    def __post_init__(self) -> None:
        key = self.key
        if key is not None and not (key.isascii() and key.isprintable() and key.split() == [key]):
            raise ValueError("an API key must be ASCII, without spaces, and not empty")

    def check(self, headers: Mapping[str, str]) -> None:
        if not self._is_own(headers.get("host", "")):
            raise ApiError("this Host is not allowed: see --allow-host", status=403)
        # A browser sends some calls without asking first, so withholding the reply is not enough.
        if "origin" in headers and headers["origin"] not in self.origins:
            raise ApiError("this Origin is not allowed: see --allow-origin", status=403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.key is not None and not (
            scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self.key.encode())
        ):
            raise ApiError("the API key is missing or wrong", code="invalid_api_key", status=401)

    def _is_own(self, host: str) -> bool:
        """A stranger can point a name at this machine, but cannot own one of its addresses."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            names = ("localhost", *(own.lower() for own in self.hosts))
            return name in names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False
