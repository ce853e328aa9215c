"""Downloads, from a loopback server with small files in the real formats."""

import hashlib
import io
import pickle
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pkgutil import resolve_name

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from oodarena import InputError
from oodarena.data.catalogue import DOWNLOADS, cache_path, data_folder
from oodarena.data.sources import load_images

IMAGES = np.random.default_rng(0).integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(5)


@pytest.fixture
def serve(monkeypatch):
    """Point a data set at a server that answers with `body`, while its checksum is that of `real`."""
    answer = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(answer["status"])
            self.send_header("Content-Length", str(len(answer["body"])))
            self.end_headers()
            self.wfile.write(answer["body"] if self.command == "GET" else b"")

        do_HEAD = do_GET

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def point(name, real, body=None, status=200):
        answer.update(status=status, body=real if body is None else body)
        dataset, url = resolve_name(DOWNLOADS[name].dataset), f"http://127.0.0.1:{server.server_port}/file"
        if split := DOWNLOADS[name].arguments.get("split"):
            monkeypatch.setitem(dataset.split_list, split, [url, dataset.split_list[split][1], md5(real)])
        else:
            monkeypatch.setattr(dataset, "url", url)
            monkeypatch.setattr(dataset, "tgz_md5", md5(real))

    yield point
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
