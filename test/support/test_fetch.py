"""`fetch`, against a server that each test starts on the loopback interface."""

import base64
import gzip
import hashlib
import os
import subprocess
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import platformdirs
import pytest

from tinygrad import Tensor, fetch
from tinygrad.helpers import FetchError
from tinygrad.support import transfer

BODY = bytes(range(256)) * 600  # more than one chunk
PACKED = gzip.compress(BODY)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Suffers the next of `server.faults`, and serves well once there are none."""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.logins.append(self.headers["Proxy-Authorization"])
        fault = self.server.faults.pop(0) if self.server.faults else None
        if callable(fault):  # something else happens during the download
            fault = fault()
        body = PACKED if self.path.endswith(".gz") else BODY
        if fault == "stalls":
            self.server.finished.wait()
        elif isinstance(fault, tuple):
            status, headers, body = fault
            self.send_response(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)
        elif isinstance(fault, int):
            self.send_error(fault)
        elif fault == "moved":
            self.send_response(302)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
        elif fault != "hangs up":
            self.send_response(200)
            if fault != "no length":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:-10] if fault == "cut short" else body)

    do_CONNECT = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda app, **_: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults, server.finished = [], [], threading.Event()
        server.url, server.logins = f"http://127.0.0.1:{server.server_port}", []
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def save_edits(path):
    path.write_bytes(b"my edits")


def test_a_file_is_downloaded_once_under_its_own_name(server, cache, capsys):
    first, second = (fetch(f"{server.url}/a/weights.bin?version=1") for _ in range(2))
    assert (first.name, first.read_bytes()) == ("weights.bin", BODY)
    assert files_in(cache) == [first] == [second]
    assert server.requests == ["/a/weights.bin?version=1"]
    assert "weights.bin" in capsys.readouterr().err  # the progress bar


def test_urls_with_one_name_do_not_share_a_file(server):
    assert fetch(f"{server.url}/a", "data") != fetch(f"{server.url}/b", "data")
    assert fetch(f"{server.url}/a", "data").name == "data"


@pytest.mark.parametrize("tail", ["", "%2E%2E", "..%5C..%5Cx", "two words é", "x" * 400])
def test_any_url_gives_a_plain_name_in_the_cache(server, cache, tail):
    path = fetch(f"{server.url}/{tail}")
    assert path.resolve().parents[1] == cache / "downloads"
    assert path.read_bytes() == BODY


def test_a_name_with_a_folder_is_the_place_and_is_never_replaced(server, tmp_path):
    place = tmp_path / "new" / "mine.bin"
    assert fetch(f"{server.url}/a", str(place)) == place
    assert place.read_bytes() == BODY
    place.write_bytes(b"my edits")
    with pytest.raises(FetchError, match="is already there, and its SHA-256"):
        fetch(f"{server.url}/a", place, sha256=sha256(BODY))
    assert place.read_bytes() == b"my edits"


def test_packed_and_unpacked_copies_are_kept_apart(server, cache):
    url = f"{server.url}/data.txt.gz"
    unpacked = fetch(url, gunzip=True, sha256=sha256(PACKED).upper())
    assert (unpacked.name, unpacked.read_bytes()) == ("data.txt", BODY)
    assert fetch(url).read_bytes() == PACKED
    assert len(files_in(cache)) == 2


@pytest.mark.parametrize(
    ("options", "phrase"),
    [({"sha256": "0" * 64}, f"SHA-256 is {sha256(BODY)}"), ({"gunzip": True}, "not gzip data")],
)
def test_wrong_contents_are_explained_and_not_kept(server, cache, options, phrase):
    with pytest.raises(FetchError, match=phrase):
        fetch(f"{server.url}/a", **options)
    assert files_in(cache) == []


def test_a_damaged_cached_file_is_downloaded_again(server):
    fetch(f"{server.url}/a", sha256=sha256(BODY)).write_bytes(b"damaged")
    assert fetch(f"{server.url}/a", sha256=sha256(BODY)).read_bytes() == BODY


@pytest.mark.parametrize("fault", [503, 429, "cut short", "hangs up", "moved", "no length"])
def test_a_passing_fault_is_overcome(server, fault):
    server.faults = [fault, fault]
    assert fetch(f"{server.url}/a").read_bytes() == BODY


@pytest.mark.parametrize(
    ("fault", "tries", "phrase"),
    [(404, 1, "HTTP 404"), (500, 2, r"HTTP 500 .* \(2 tries\)"), ("cut short", 2, "closed after")],
)
def test_tries_are_bounded_and_leave_nothing(server, cache, fault, tries, phrase):
    server.faults = [fault] * 5
    with pytest.raises(FetchError, match=f"fetch: cannot get {server.url}/a: .*{phrase}"):
        fetch(f"{server.url}/a", retries=1)
    assert (len(server.requests), files_in(cache)) == (tries, [])


@pytest.mark.parametrize(
    ("answer", "phrase"),
    [
        ((202, {}, b""), r"HTTP 202 Accepted \(3 tries\)"),
        ((201, {}, b"made"), "HTTP 201"),
        ((204, {}, b""), "HTTP 204"),
        ((206, {"Content-Range": f"bytes 0-9/{len(BODY)}"}, BODY[:10]), "HTTP 206"),
        ((300, {}, b"choose"), "HTTP 300"),
        ((302, {}, b"to nowhere"), "HTTP 302"),
        ((304, {}, b""), "HTTP 304"),
        ((302, {"Location": "/a"}, b""), "redirected more than 10 times"),
        ((302, {"Location": "file:///absent"}, b""), "not an http or https URL"),
        ((200, {"Content-Encoding": "compress"}, b"?"), "compress, which cannot be decoded"),
        ((200, {"Content-Encoding": "gzip"}, PACKED[:-20]), "cut short or damaged"),
        ((200, {"Content-Encoding": "gzip"}, BODY), "not gzip data"),
        ((200, {"Content-Encoding": "deflate"}, BODY), "decompressing"),
        ((429, {"Retry-After": 3600}, b""), "asks for a wait of 3600 seconds"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_answer_that_is_not_the_file_is_not_kept(server, cache, answer, phrase):
    server.faults = [answer] * 20
    with pytest.raises(FetchError, match=phrase):
        fetch(f"{server.url}/a")
    assert files_in(cache) == []
    server.faults = []
    assert fetch(f"{server.url}/a").read_bytes() == BODY


def test_an_empty_file_is_a_file(server):
    server.faults = [(200, {}, b"")]
    assert fetch(f"{server.url}/a").read_bytes() == b""


CODED = {
    "gzip": PACKED,
    "X-GZip": PACKED,
    "deflate": zlib.compress(BODY),
    "deflate, gzip": gzip.compress(zlib.compress(BODY)),
    "identity": BODY,
    "UTF-8": BODY,
}


@pytest.mark.parametrize("coding", CODED)
def test_a_content_coding_is_undone_before_the_checksum(server, coding):
    server.faults = [(200, {"Content-Encoding": coding}, CODED[coding])]
    assert fetch(f"{server.url}/a", sha256=sha256(BODY)).read_bytes() == BODY


@pytest.mark.parametrize("sent", [PACKED, gzip.compress(PACKED)], ids=["labelled", "packed again"])
def test_a_gzip_file_with_the_coding_gzip_is_still_that_file(server, sent):
    server.faults = [(200, {"Content-Encoding": "gzip"}, sent)] * 2
    assert fetch(f"{server.url}/a.tar.gz").read_bytes() == PACKED
    assert fetch(f"{server.url}/a", gunzip=True, sha256=sha256(PACKED)).read_bytes() == BODY


@pytest.mark.parametrize("status", [202, 429, 503])
def test_retry_after_is_obeyed_as_seconds_or_a_date(server, monkeypatch, status):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    monkeypatch.setattr(time, "time", lambda: 1e9)
    asked = [3, formatdate(1e9 + 7, usegmt=True), "soon"]
    server.faults = [(status, {"Retry-After": wait}, b"") for wait in asked]
    assert fetch(f"{server.url}/a", retries=3).read_bytes() == BODY
    assert pauses == [3, 7]


def test_redirects_use_up_no_tries_and_may_hold_any_letters(server):
    raw = "/é b".encode().decode("latin-1")
    server.faults = [(code, {"Location": raw}, b"") for code in (301, 302, 303, 307, 308)]
    assert fetch(f"{server.url}/a", retries=0).read_bytes() == BODY
    assert server.requests[-1] == "/%C3%A9%20b"


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_is_chosen_for_each_redirect_and_alone_gets_its_login(server, monkeypatch, scheme):
    """The server is also the proxy, which is asked for a whole URL."""
    far = f"http://localhost:{server.server_port}"
    monkeypatch.setenv("http_proxy", f"{scheme}me:p%40ss@127.0.0.1:{server.server_port}")
    server.faults = [(302, {"Location": to}, b"") for to in (f"{server.url}/b", f"{far}/c")]
    assert fetch(f"{far}/a").read_bytes() == BODY
    assert server.requests == [f"{far}/a", "/b", f"{far}/c"]
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert server.logins == [login, None, login]


def test_https_asks_its_proxy_for_a_tunnel(server, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url)
    server.faults = [403]
    with pytest.raises(FetchError, match=r"the proxy failed: .*403"):
        fetch(f"https://localhost:{server.server_port}/a")
    assert server.requests == [f"localhost:{server.server_port}"]


def test_a_tilde_is_the_home_folder(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # on Windows
    assert fetch(f"{server.url}/a.gz", "~/a.gz") == fetch("~/a.gz") == tmp_path / "a.gz"
    assert fetch(Path("~/a.gz"), Path("~/a"), gunzip=True) == tmp_path / "a"
    assert (tmp_path / "a").read_bytes() == BODY


def test_a_silent_server_times_out(server):
    server.faults = ["stalls"] * 2
    with pytest.raises(FetchError, match=r"timed out \(2 tries\)"):
        fetch(f"{server.url}/a", timeout=0.1, retries=1)


def test_downloads_at_the_same_time_each_see_a_whole_file(server, cache):
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda _: fetch(f"{server.url}/a").read_bytes(), range(4)))
    assert contents == [BODY] * 4
    assert len(files_in(cache)) == 1


@pytest.mark.parametrize("options", [{}, {"sha256": sha256(PACKED)}, {"gunzip": True}])
def test_a_slower_download_leaves_alone_the_file_that_is_in_use(server, options):
    url, opened = f"{server.url}/a.gz", []
    server.faults = [lambda: opened.append(fetch(url, **options).open("rb"))]
    path = fetch(url, **options)
    with opened[0] as file:
        assert os.path.samestat(os.fstat(file.fileno()), path.stat())


def test_a_file_that_is_saved_at_the_place_during_the_download_is_kept(server, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    server.faults = [partial(save_edits, first), partial(save_edits, second)]
    assert fetch(f"{server.url}/a", first) == first
    with pytest.raises(FetchError, match="is already there, and its SHA-256"):
        fetch(f"{server.url}/a", second, sha256=sha256(BODY))
    assert first.read_bytes() == second.read_bytes() == b"my edits"


def test_a_local_file_is_given_back_checked_or_unpacked(tmp_path):
    path = tmp_path / "local.gz"
    path.write_bytes(PACKED)
    assert fetch(path) == fetch(str(path), sha256=sha256(PACKED)) == path
    with pytest.raises(FetchError, match="SHA-256"):
        fetch(path, sha256="0" * 64)
    assert fetch(path, gunzip=True).read_bytes() == BODY
    path.write_bytes(gzip.compress(b"newer"))
    assert fetch(path, gunzip=True).read_bytes() == b"newer"


def test_a_missing_local_file_is_named(tmp_path):
    with pytest.raises(FetchError, match="absent is neither a file nor"):
        fetch(tmp_path / "absent")


@pytest.mark.parametrize("options", [{"sha256": "abc"}, {"timeout": 0}, {"retries": -1}], ids=str)
def test_a_bad_option_is_named_before_any_request(server, options):
    with pytest.raises(ValueError, match=f"fetch: .*{next(iter(options))}"):
        fetch(f"{server.url}/a", **options)
    assert server.requests == []


def test_importing_the_library_loads_no_network_code_and_nothing_else_that_can_wait():
    unwanted = {"http.client", "ssl", "urllib3", "tqdm", "gzip", "numpy.polynomial", "tinygrad.nn"}
    program = f"import sys, tinygrad; print(*{unwanted} & set(sys.modules))"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2])
    assert loaded.split() == []


def test_from_url_checks_what_it_loads_and_never_writes_to_the_cache(server):
    x = Tensor.from_url(f"{server.url}/x.gz", gunzip=True)
    assert bytes(x.data()) == BODY
    assert x.zero_().sum().item() == 0
    assert Tensor.from_url(f"{server.url}/x.gz", True, "CPU", "uint16")[0].item() == 256
    with pytest.raises(FetchError, match="SHA-256"):
        Tensor.from_url(f"{server.url}/y", sha256=sha256(b"other"), retries=0)
