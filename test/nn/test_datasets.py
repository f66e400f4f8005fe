import gzip
import io
import struct
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import platformdirs
import pytest

from tinygrad import dtypes
from tinygrad.nn import datasets
from tinygrad.nn.datasets import DatasetError, cifar, mnist
from tinygrad.support import transfer

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def make_arrays(seed):
    rng = np.random.default_rng(seed)
    return {
        IMAGES: rng.integers(256, size=(7, 28, 28), dtype=np.uint8),
        LABELS: rng.integers(10, size=7, dtype=np.uint8),
        "t10k-images-idx3-ubyte": rng.integers(256, size=(3, 28, 28), dtype=np.uint8),
        "t10k-labels-idx1-ubyte": rng.integers(10, size=3, dtype=np.uint8),
    }


DIGITS, CLOTHES, LOCAL = make_arrays(0), make_arrays(1), make_arrays(2)


PHOTOS = np.random.default_rng(3).integers(256, size=(12, 3, 32, 32), dtype=np.uint8)
KINDS = np.arange(12, dtype=np.uint8) % 10
CIFAR = dict(enumerate([PHOTOS[:10], KINDS[:10], PHOTOS[10:], KINDS[10:]]))
RECORDS = [bytes([kind]) + photo.tobytes() for kind, photo in zip(KINDS, PHOTOS, strict=True)]
BATCHES = {f"data_batch_{n + 1}.bin": RECORDS[2 * n] + RECORDS[2 * n + 1] for n in range(5)}
BATCHES["test_batch.bin"] = RECORDS[10] + RECORDS[11]


def archive_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in reversed(files.items()):  # the real one is not in order either
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_folder(folder, spell=str, encode=bytes):
    folder.mkdir(parents=True)
    for name, array in LOCAL.items():
        (folder / spell(name)).write_bytes(encode(idx(array)))
    return folder


def assert_holds(tensors, arrays):
    for tensor, array in zip(tensors, arrays.values(), strict=True):
        expected = array[:, None] if array.ndim == 3 else array
        assert tensor.dtype == dtypes.uint8
        np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def error_of(load=mnist, **arguments):
    with pytest.raises(DatasetError) as caught:
        load(**arguments)
    assert "\n" not in str(caught.value)
    return str(caught.value)


class Mirror(BaseHTTPRequestHandler):
    """Serves every dataset, with `server.fault` applied to one file of each."""

    def do_GET(self):
        self.server.requests.append(self.path)
        _, dataset, name = self.path.removesuffix(".gz").split("/")
        if dataset == "cifar-10":
            body = archive_of(BATCHES)
        else:
            body = gzip.compress(idx({"mnist": DIGITS, "fashion-mnist": CLOTHES}[dataset][name]))
        fault = self.server.fault if name in (LABELS, "cifar-10-binary.tar") else None
        if fault == "stalls":
            self.server.finished.wait()
        elif fault == "not found":
            self.send_error(404)
        elif fault == "not HTTP":
            self.wfile.write(b"hello\r\n")
        else:
            body = b"<html>Please log in</html>" if fault == "wrong content" else body
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:-10] if fault == "cut short" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Keeps every test away from the real hosts, the real cache and Debian's copy."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.requests, server.fault, server.finished = [], None, threading.Event()
        urls = {name: f"http://127.0.0.1:{server.server_port}/{name}/" for name in datasets._URLS}
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets, "_URLS", urls)
        monkeypatch.setattr(transfer, "BACKOFF_SECONDS", 0)
        monkeypatch.setattr(datasets, "_DEBIAN_FASHION_FOLDER", tmp_path / "debian")
        monkeypatch.setattr(platformdirs, "user_cache_path", lambda app, **_: tmp_path / app)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("spell", "encode"),
    [
        pytest.param(str, bytes, id="plain"),
        pytest.param("{}.gz".format, gzip.compress, id="gzipped"),
        pytest.param("{}.gz".format, bytes, id="unpacked by a browser"),
        pytest.param(lambda name: name.replace("-idx", ".idx"), bytes, id="dotted"),
    ],
)
def test_reads_a_folder_without_downloading(tmp_path, server, spell, encode):
    assert_holds(mnist(folder=str(write_folder(tmp_path / "data", spell, encode))), LOCAL)
    assert server.requests == []


def test_tensors_are_on_the_device_asked_for(tmp_path):
    tensors = mnist(device="NUMPY", folder=write_folder(tmp_path / "data"))
    assert [tensor.device for tensor in tensors] == ["NUMPY"] * 4


def test_a_missing_folder_is_named_and_not_created(tmp_path):
    assert f"no folder {tmp_path / 'absent'}" in error_of(folder=tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


def test_a_missing_file_is_named(tmp_path):
    folder = write_folder(tmp_path / "data")
    (folder / LABELS).unlink()
    assert f"neither {LABELS} nor {LABELS}.gz" in error_of(folder=folder)


BAD_FILES = {
    "empty": (IMAGES, b"", "not an IDX file of images"),
    "half a header": (IMAGES, idx(LOCAL[IMAGES])[:9], "not an IDX file of images"),
    "images for labels": (LABELS, idx(LOCAL[IMAGES]), "not an IDX file of labels"),
    "cut short": (LABELS, idx(LOCAL[LABELS])[:-1], "holds 6 values, but its header says 7"),
    "too long": (LABELS, idx(LOCAL[LABELS]) + b"\0", "holds 8 values, but its header says 7"),
    "gzip cut short": (IMAGES, gzip.compress(idx(LOCAL[IMAGES]))[:99], "cut short or damaged"),
    "gzip damaged": (IMAGES, gzip.compress(b"")[:10] + b"\xff" * 50, "cut short or damaged"),
    "wrong size": (IMAGES, idx(np.zeros((7, 32, 32), np.uint8)), "(32, 32), not (28, 28)"),
    "no items": (LABELS, idx(np.zeros(0, np.uint8)), "no items"),
    "unknown class": (LABELS, idx(np.full(7, 10, np.uint8)), "the label 10"),
    "counts differ": (LABELS, idx(LOCAL[LABELS][:5]), f"7 images but {LABELS} has 5 labels"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_explained_and_kept(tmp_path, case):
    name, content, explanation = BAD_FILES[case]
    folder = write_folder(tmp_path / "data")
    (folder / name).write_bytes(content)
    message = error_of(folder=folder)
    assert name in message
    assert explanation in message
    assert (folder / name).read_bytes() == content


def test_each_dataset_is_downloaded_once(server):
    for _ in range(2):
        assert_holds(mnist(), DIGITS)
        assert_holds(mnist(fashion=True), CLOTHES)
    assert len(server.requests) == 8


def test_debians_copy_serves_fashion_only(tmp_path):
    write_folder(tmp_path / "debian")
    assert_holds(mnist(fashion=True), LOCAL)
    assert_holds(mnist(), DIGITS)


@pytest.mark.parametrize("fault", ["not found", "not HTTP", "cut short", "wrong content", "stalls"])
def test_a_failed_download_keeps_only_whole_files(tmp_path, monkeypatch, server, fault):
    cache = tmp_path / "tinygrad-forge" / "datasets" / "mnist"
    server.fault = fault
    monkeypatch.setattr(datasets, "TIMEOUT_SECONDS", 0.7)
    message = error_of()
    assert f"cannot download {datasets._URLS['mnist']}{LABELS}.gz" in message
    assert f"put the four IDX files in {cache}" in message
    assert [path.name for path in cache.iterdir()] == [f"{IMAGES}.gz"]

    server.fault = None
    assert_holds(mnist(), DIGITS)
    assert server.requests.count(f"/mnist/{IMAGES}.gz") == 1


def test_cifar_is_downloaded_once_and_only_if_it_is_sound(tmp_path, server):
    server.fault = "wrong content"
    assert "not a whole tar archive" in error_of(cifar)
    assert list((tmp_path / "tinygrad-forge" / "datasets" / "cifar-10").iterdir()) == []
    server.fault, server.requests = None, []
    for _ in range(2):
        assert_holds(cifar(), CIFAR)
    assert server.requests == ["/cifar-10/cifar-10-binary.tar.gz"]


@pytest.mark.parametrize("inner", [".", "cifar-10-batches-bin"])
def test_cifar_reads_an_unpacked_folder(tmp_path, server, inner):
    (tmp_path / inner).mkdir(exist_ok=True)
    for name, content in BATCHES.items():
        (tmp_path / inner / name).write_bytes(content)
    tensors = cifar("NUMPY", tmp_path)
    assert_holds(tensors, CIFAR)
    assert ({tensor.device for tensor in tensors}, server.requests) == ({"NUMPY"}, [])


BAD_ARCHIVES = {
    "has neither": None,
    "cut short": archive_of(BATCHES)[:-99],
    "not the binary version": archive_of({"data_batch_1": b"a pickle"}),
    "records of 3073": archive_of(BATCHES | {"test_batch.bin": bytes(3000)}),
    "the label 10": archive_of(BATCHES | {"test_batch.bin": bytes([10]) * 3073}),
}


@pytest.mark.parametrize("explanation", BAD_ARCHIVES)
def test_a_bad_cifar_folder_is_explained(tmp_path, server, explanation):
    if (content := BAD_ARCHIVES[explanation]) is not None:
        (tmp_path / "cifar-10-binary.tar.gz").write_bytes(content)
    assert explanation in error_of(cifar, folder=tmp_path)
    assert server.requests == []
