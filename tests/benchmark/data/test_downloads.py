"""Downloads, from a loopback server with small files in the real formats."""

import hashlib
import io
import pickle
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pkgutil import resolve_name
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from oodarena import InputError
from oodarena.data import fetching
from oodarena.data.catalogue import DOWNLOADS, cache_path, data_folder
from oodarena.data.sources import load_images

IMAGES = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(5)


@pytest.fixture
def serve(monkeypatch):
    """Point a data set at a server that answers with `body`, while its checksum is that of `real`."""
    answer, requests, released = {}, [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = answer["faults"].pop(0) if answer["faults"] else None
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            requests.append(start)
            start *= fault != "ignores ranges"
            body = answer["body"][start:]
            status = 503 if fault == "busy" else answer["status"] if not start else 206 if body else 416
            self.send_response(status)
            self.send_header("Content-Length", str(len(body) + {"overstates": 9, "understates": -9}.get(fault, 0)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if fault in ("cuts", "stalls") else body)
            if fault == "stalls":
                released.wait(5)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    monkeypatch.setattr(fetching, "SECONDS_OF_SILENCE", 0.5)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def point(name, real, body=None, status=200, faults=()):
        answer.update(status=status, faults=list(faults), body=real if body is None else body)
        dataset, url = resolve_name(DOWNLOADS[name].dataset), f"http://127.0.0.1:{server.server_port}/file"
        if split := DOWNLOADS[name].arguments.get("split"):
            monkeypatch.setitem(dataset.split_list, split, [url, dataset.split_list[split][1], md5(real)])
        else:
            monkeypatch.setattr(dataset, "url", url)
            monkeypatch.setattr(dataset, "tgz_md5", md5(real))
        return requests

    yield point
    released.set()
    server.shutdown()
    server.server_close()


def md5(content):
    return hashlib.md5(content).hexdigest()


def as_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def archive(filename, members):
    buffer = io.BytesIO()
    if filename.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as zipped:
            for name, content in members.items():
                zipped.writestr(name, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz" if filename.endswith("gz") else "w") as tarred:
            for name, content in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(content)
                tarred.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def archive_for(name, monkeypatch):
    entry = DOWNLOADS[name]
    dataset = resolve_name(entry.dataset)
    if name.startswith("svhn"):
        digits = np.where(LABELS == 0, 10, LABELS)[:, None]
        return as_bytes(lambda file: savemat(file, {"X": IMAGES.transpose(1, 2, 3, 0), "y": digits}))
    if entry.folder:
        files = (as_bytes(lambda file, image=image: Image.fromarray(image).save(file, "png")) for image in IMAGES)
        return archive(dataset.filename, {f"{entry.folder}/{index}.png": file for index, file in enumerate(files)})
    rows, key = IMAGES.transpose(0, 3, 1, 2).reshape(5, -1), "fine_labels" if "100" in name else "labels"
    batch, meta = pickle.dumps({"data": rows, key: LABELS.tolist()}), pickle.dumps({dataset.meta["key"]: ["a"]})
    for part in ("train_list", "test_list"):
        monkeypatch.setattr(dataset, part, [["batch", md5(batch)]])
    monkeypatch.setitem(dataset.meta, "md5", md5(meta))
    members = {"batch": batch, dataset.meta["filename"]: meta}
    return archive(dataset.filename, {f"{dataset.base_folder}/{file}": members[file] for file in members})


@pytest.mark.parametrize("name", DOWNLOADS)
def test_each_data_set_arrives_and_is_then_used_offline(name, serve, monkeypatch):
    serve(name, content := archive_for(name, monkeypatch))
    expected = load_images(IMAGES if DOWNLOADS[name].folder else (IMAGES, LABELS), name).labelled_fingerprint
    assert load_images(name, name).labelled_fingerprint == expected
    serve(name, content, b"", 404)
    assert load_images(name, name).labelled_fingerprint == expected


@pytest.mark.parametrize("fault", ["page", "cut", "404"])
def test_a_bad_download_caches_nothing_and_says_what_to_do(fault, serve, monkeypatch):
    real = archive_for("isun-test", monkeypatch)
    serve("isun-test", real, real[:-99] if fault == "cut" else b"<html>Log in</html>", 404 if fault == "404" else 200)
    with pytest.raises(InputError) as error:
        load_images("isun-test", "")
    by_hand = data_folder() / "iSUN.tar.gz"
    assert md5(real) in str(error.value)
    assert str(by_hand) in str(error.value)
    assert not [path for path in data_folder().rglob("*") if path.suffix != ".lock"]
    by_hand.write_bytes(real)
    assert len(load_images("isun-test", "")) == 5
    assert cache_path("isun-test").is_file()


def large_archive():
    files = {"iSUN/0.png": as_bytes(lambda file: Image.fromarray(IMAGES[0]).save(file, "png"))}
    return archive("iSUN.tar.gz", files | {"padding": np.random.default_rng(0).bytes(200_000)})


@pytest.mark.parametrize(
    ("faults", "resumes"),
    [
        (["cuts"], True),
        (["stalls"], True),
        (["overstates"], True),
        (["cuts", "busy", "cuts"], True),
        (["cuts", "ignores ranges"], True),
        (["understates"], False),
    ],
)
def test_a_download_outlasts_a_faulty_server(faults, resumes, serve):
    requests = serve("isun-test", large_archive(), faults=faults)
    assert load_images("isun-test", "").fingerprint == load_images(IMAGES[:1], "").fingerprint
    assert (requests[-1] > 50_000) == resumes
    assert len(requests) <= len(faults) + 1
    assert [path.name for path in data_folder().iterdir() if path.suffix != ".lock"] == ["isun-test.npz"]


def test_a_later_command_goes_on_where_one_gave_up_and_clears_its_folder(serve):
    requests = serve("isun-test", large_archive(), faults=["cuts"] + ["busy"] * fetching.RETRIES)
    with pytest.raises(InputError, match="Repeat the command"):
        load_images("isun-test", "")
    assert len(load_images("isun-test", "")) == 1
    assert requests[-1] > 50_000
    assert not list(data_folder().glob(".download*"))


def test_an_archive_is_fetched_once_for_both_splits(serve, monkeypatch):
    requests = serve("cifar10-test", archive_for("cifar10-test", monkeypatch))
    assert [len(load_images(name, "")) for name in ("cifar10-test", "cifar10-train")] == [5, 5]
    assert requests == [0]


@pytest.mark.parametrize("name", ["svhn-test", "cifar10-test"])
def test_a_copy_by_hand_needs_no_link_and_stays(name, serve, monkeypatch):
    requests = serve(name, content := archive_for(name, monkeypatch))
    by_hand = data_folder() / ("test_32x32.mat" if "svhn" in name else "cifar-10-python.tar.gz")
    by_hand.parent.mkdir()
    by_hand.write_bytes(content)
    monkeypatch.delattr("os.symlink")
    assert (len(load_images(name, "")), requests, by_hand.read_bytes()) == (5, [], content)
