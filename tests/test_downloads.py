"""Downloads through TFDS, from a server of our own on loopback."""

import functools
import hashlib
import http.server
import os
import shutil
import socket
import threading
from pathlib import Path

import pytest
from conftest import names, write_classes

from tfmeta.data import release, tfds
from tfmeta.data.images import Shape
from tfmeta.data.release import Download, MissingDataError, Release
from tfmeta.errors import InputError


@pytest.fixture
def served(tmp_path, monkeypatch):
    """An archive, and a release that downloads it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    archive = Path(shutil.make_archive(tmp_path / "site/set", "zip", write_classes(tmp_path / "pictures", names(6))))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        content = archive.read_bytes()
        url = f"http://127.0.0.1:{server.server_port}/set.zip"
        download = Download(url, len(content), hashlib.sha256(content).hexdigest())
        yield archive, Release("toy", r"(?P<label>\w+)/\d\.png$", "set.zip", (download,))
        server.shutdown()


def test_an_absent_set_is_downloaded_once_with_progress(served, tmp_path, capsys):
    archive, toy = served
    assert sorted(set(toy.read(tmp_path / "data", Shape()).index["label"])) == names(6)
    assert "Dl Size" in capsys.readouterr().err
    assert os.listdir(tmp_path / "data/toy") == ["set.zip"]
    archive.unlink()
    assert len(toy.read(tmp_path / "data", Shape()).pixels) == 24


def test_with_a_read_only_data_folder_the_download_goes_to_the_cache(served, tmp_path, monkeypatch):
    archive, toy = served
    monkeypatch.setattr(release.os, "access", lambda *_: False)  # permissions do not bind root
    toy.read(tmp_path / "data", Shape())
    archive.unlink()
    assert len(toy.read(tmp_path / "data", Shape()).pixels) == 24
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(("content", "cause"), [(b"<html>Quota exceeded</html>", "wrong checksum"), (None, "404")])
def test_a_bad_download_is_never_kept(served, tmp_path, content, cause):
    archive, toy = served
    good = archive.read_bytes()
    archive.write_bytes(content) if content else archive.unlink()
    with pytest.raises(MissingDataError, match=rf"{cause}.*Put set\.zip in {tmp_path / 'data/toy'}"):
        toy.read(tmp_path / "data", Shape())
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    archive.write_bytes(good)
    assert len(toy.read(tmp_path / "data", Shape()).pixels) == 24


def test_a_download_that_is_cut_short_is_not_kept(served, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(MissingDataError, match="its download failed"):
        patch.setattr(http.server.SimpleHTTPRequestHandler, "copyfile", lambda _, file, out: out.write(file.read(999)))
        served[1].read(tmp_path / "data", Shape())
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    assert len(served[1].read(tmp_path / "data", Shape()).pixels) == 24


def test_a_server_that_never_answers_is_given_up(served, tmp_path, monkeypatch):
    monkeypatch.setattr(release, "_PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        download = Download(f"http://127.0.0.1:{silent.getsockname()[1]}/set.zip", 1, "0")
        with pytest.raises(MissingDataError, match="cannot be reached"):
            served[1]._replace(downloads=(download,)).read(tmp_path / "data", Shape())


def test_any_tfds_image_classification_set_loads(served, tmp_path):
    import tensorflow_datasets

    features, url = tensorflow_datasets.features, served[1].downloads[0].url

    class ToyPatterns(tensorflow_datasets.core.GeneratorBasedBuilder):
        VERSION = tensorflow_datasets.core.Version("1.0.0")
        pkg_dir_path = tmp_path

        def _info(self):
            described = {"picture": features.Image(shape=(20, 20, 1)), "kind": features.ClassLabel(names=names(6))}
            return tensorflow_datasets.core.DatasetInfo(
                builder=self, features=features.FeaturesDict(described), supervised_keys=("picture", "kind")
            )

        def _split_generators(self, manager):
            root = manager.download_and_extract(url)
            return {"train": self._generate_examples(root, "[012]"), "test": self._generate_examples(root, "3")}

        def _generate_examples(self, root, numbers):
            for file in Path(root).glob(f"*/{numbers}.png"):
                yield str(file), {"picture": file, "kind": file.parent.name}

    from tfmeta.data import folder

    expected = folder.load(str(tmp_path / "pictures"), Shape())
    assert tfds.load("toy_patterns", tmp_path / "data", Shape()).fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(("name", "message"), [("mnsit", "closest names: .*mnist"), ("iris", "not an image-class")])
def test_an_unsuitable_tfds_name_is_explained(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        tfds.load(name, tmp_path, Shape())
