"""A URL goes in, and the body of a whole answer comes out as a file, by way of urllib3.

This module is slow to load, so `download` imports it on use.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from http.client import IncompleteRead
from pathlib import Path
from string import punctuation
from urllib.parse import quote, unquote, urljoin
from urllib.request import getproxies, proxy_bypass

from tqdm import tqdm
from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry, make_headers
from urllib3.exceptions import HTTPError, InvalidHeader, MaxRetryError, ProxyError
from urllib3.util import parse_url

BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS = 0.75, 8.0
LONGEST_RETRY_AFTER_SECONDS = 120  # a longer wait would look like a hang
MAX_REDIRECTS = 10
_WHOLE = (200, 203)  # other statuses of success bring a part of the file, or something else
_TRY_LATER = (202, 408, 429, 500, 502, 503, 504)
_GZIP = (["gzip"], ["x-gzip"])
_NO_CODING = ("", "identity", "none", "binary", "utf-8")  # the last three are common mistakes


def receive(url: str, path: Path, timeout: float, retries: int) -> bool:
    """Write the body to `path`. Gives whether it is left in the coding gzip.

    urllib3 undoes any other coding, but would not notice gzip data that is cut short. It also does
    not try again once a body has begun, so its policy for retries is applied from out here.
    """
    policy = Retry(
        retries,
        other=0,
        status_forcelist=_TRY_LATER,
        backoff_factor=BACKOFF_SECONDS,
        backoff_max=LONGEST_BACKOFF_SECONDS,
    )
    while True:
        refusal, fault = None, None
        try:
            with _answer(url, timeout) as response:
                if response.status in _WHOLE:
                    return _save(response, path)
            refusal, reason = response, f"HTTP {response.status} {response.reason}"
        except HTTPError as error:
            fault, reason = error, _describe(error)
        if policy.history:
            reason += f" ({len(policy.history) + 1} tries)"
        if refusal and not policy.is_retry("GET", refusal.status):
            raise OSError(reason)
        try:
            policy = policy.increment("GET", url, refusal, fault)
        except MaxRetryError:
            raise OSError(reason) from fault
        try:
            wait = refusal and policy.get_retry_after(refusal)
        except InvalidHeader:
            wait = None
        if wait and wait > LONGEST_RETRY_AFTER_SECONDS:
            raise OSError(f"{reason}, and the server asks for a wait of {wait:.0f} seconds")
        policy.sleep(refusal if wait else None)


@contextlib.contextmanager
def _answer(url: str, timeout: float) -> Iterator[BaseHTTPResponse]:
    """Redirects are followed here, since each may lead to another proxy or to none."""
    headers = make_headers(user_agent="tinygrad-forge")
    for _ in range(MAX_REDIRECTS + 1):
        with _route_to(url) as route:
            response = route.request(
                "GET",
                url,
                headers=headers,
                timeout=timeout,
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with contextlib.closing(response):
                if not (location := response.get_redirect_location()):
                    yield response
                    return
        url = urljoin(url, quote(location, punctuation, "latin-1"))  # which headers are read as
    raise OSError(f"it is redirected more than {MAX_REDIRECTS} times")


def _route_to(url: str) -> PoolManager:
    """urllib3 does not read `http_proxy`, `https_proxy` and `no_proxy` itself."""
    target = parse_url(url)
    if target.scheme not in ("http", "https"):
        raise OSError(f"it leads to {url}, which is not an http or https URL")
    address = getproxies().get(target.scheme)
    if not address or proxy_bypass(target.netloc or ""):
        return PoolManager()
    proxy = parse_url(address if "://" in address else f"http://{address}")
    login = make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
    return ProxyManager(proxy._replace(auth=None).url, proxy_headers=login)


def _save(response: BaseHTTPResponse, path: Path) -> bool:
    named = map(str.strip, response.headers.get("Content-Encoding", "").lower().split(","))
    codings = [coding for coding in named if coding not in _NO_CODING]
    if unknown := [coding for coding in codings if coding not in response.CONTENT_DECODERS]:
        raise OSError(f"it comes with Content-Encoding: {unknown[0]}, which cannot be decoded")
    size = response.length_remaining
    with (
        path.open("wb") as file,
        tqdm(desc=path.name, total=size, unit="B", unit_scale=True, leave=False) as bar,
    ):
        for chunk in response.stream(decode_content=bool(codings) and codings not in _GZIP):
            file.write(chunk)
            bar.update(response.tell() - bar.n if size else len(chunk))
    return codings in _GZIP


def _describe(error: HTTPError) -> str:
    """The first cause, in one line."""
    cause: BaseException = error
    while cause.__cause__:
        cause = cause.__cause__
    if isinstance(cause, IncompleteRead):
        return "the connection closed after a part of the file"
    return "the proxy failed: " * isinstance(error, ProxyError) + " ".join(str(cause).split())
