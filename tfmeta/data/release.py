"""Finding a named data set's files in the data folder, or else downloading them through TFDS."""

import logging
import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import platformdirs
import requests

from tfmeta.data import files
from tfmeta.data.cache import Decoder, Pictures, cache_dir, image_files, read_pictures
from tfmeta.data.images import Shape
from tfmeta.errors import InputError
from tfmeta.process import load_tensorflow

_PATIENCE_SECONDS = 5
_log = logging.getLogger(__name__)


class MissingDataError(InputError):
    """A data set is not in the data folder and could not be downloaded."""


class Download(NamedTuple):
    url: str
    size: int
    sha256: str

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]


class Release(NamedTuple):
    folder: str  # inside the data folder
    pattern: str  # the paths to read, in that folder and its archives; named groups become columns
    what: str  # completes "Put ... in FOLDER."
    downloads: tuple[Download, ...] = ()

    def advice(self, data_dir: Path) -> str:
        addresses = "".join(f"\n  {download.url}" for download in self.downloads)
        return f"Put {self.what} in {data_dir / self.folder}, packed or unpacked (see --data_dir).{addresses}"

    def read(self, data_dir: Path, shape: Shape, decoder: Decoder = image_files) -> Pictures:
        root, wanted = data_dir / self.folder, f"{self.pattern}|{files.ARCHIVE_FILE}"
        if not (sources := files.find(root, wanted)):
            root = self._download(data_dir)
            sources = files.find(root, wanted)
        pictures = read_pictures(root, sources, self.pattern, shape, decoder)
        if pictures.index.empty:
            raise InputError(f"{root} holds no image of {self.folder}. {self.advice(data_dir)}")
        if columns := list(re.compile(self.pattern).groupindex):
            pictures.index[columns] = pictures.index["path"].str.extract(self.pattern)[columns]
        return pictures

    def _download(self, data_dir: Path) -> Path:
        if not self.downloads:
            raise MissingDataError(f"{self.folder} was not found, and has no download. {self.advice(data_dir)}")
        in_cache = cache_dir() / "downloads" / self.folder
        if all((in_cache / download.filename).exists() for download in self.downloads):
            return in_cache
        folder = data_dir / self.folder
        if not os.access(next(path for path in (folder, *folder.absolute().parents) if path.exists()), os.W_OK):
            folder = in_cache
        try:
            _fetch(self.downloads, folder)
        except Exception as error:  # TFDS passes on the errors of requests, urllib3 and the file system
            message = f"{self.folder} was not found, and its download failed ({failure(error)})."
            raise MissingDataError(f"{message} {self.advice(data_dir)}") from error
        return folder


def default_data_dir() -> Path:
    return Path(os.environ.get("TFMETA_DATA_DIR") or platformdirs.user_data_path("tfmeta")).expanduser()


def check_reachable(url: str) -> None:
    """Fails within seconds. TFDS itself has no time-out, and retries for minutes."""
    with requests.get(url, stream=True, timeout=_PATIENCE_SECONDS) as response:
        response.raise_for_status()


def failure(error: Exception) -> str:
    """The cause of a failed download, in a few words."""
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    return "wrong checksum" if "wrong checksum" in str(error) else str(error).strip().partition("\n")[0]


def _fetch(downloads: tuple[Download, ...], folder: Path) -> None:
    """Files reach `folder` only once all of them have their checksums."""
    for download in downloads:
        check_reachable(download.url)
    _log.info("Downloading %s to %s", ", ".join(download.filename for download in downloads), folder)
    load_tensorflow()
    from tensorflow_datasets.core.download import DownloadManager, checksums

    infos = {d.url: checksums.UrlInfo(size=d.size, checksum=d.sha256, filename=d.filename) for d in downloads}
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder) as scratch:
        paths = DownloadManager(download_dir=scratch, url_infos=infos).download(list(infos))
        for download, path in zip(downloads, paths, strict=True):
            os.replace(path, folder / download.filename)
