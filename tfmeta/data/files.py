"""One reader for folders and archives. Archives are read in memory and never unpacked."""

import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from tfmeta.errors import InputError

MAX_FILE_BYTES = 2**30
MAX_GROWTH = 100  # an archive may unpack to this many times its size, plus MAX_FILE_BYTES
ARCHIVE_FILE = r"(?i:\.(?:zip|tar|tgz|tar\.(?:gz|bz2|xz)))$"
_CLUTTER = re.compile(r"(?:^|/)(?:\.[^/]|__MACOSX/|@eaDir/)")  # what operating systems and notebooks leave behind


def is_archive(path: Path) -> bool:
    return bool(re.search(ARCHIVE_FILE, path.name))


def find(root: Path, pattern: str) -> list[Path]:
    """The files below a folder whose relative path matches, in a fixed order. A file stands for itself."""
    if root.is_file():
        return [root]
    found = []
    for folder, subfolders, names in os.walk(root, onerror=_raise_unless_missing, followlinks=True):
        above = {parent.resolve() for parent in (Path(folder), *Path(folder).parents)} if subfolders else set()
        subfolders[:] = [name for name in subfolders if name[0] != "." and Path(folder, name).resolve() not in above]
        prefix = Path(folder).relative_to(root).as_posix()
        found += [Path(folder, name) for name in names if _wanted(f"{prefix}/{name}", pattern)]
    return sorted(found, key=str)


def read(root: Path, files: Iterable[Path], pattern: str) -> Iterator[tuple[str, bytes]]:
    """The path and content of each file, and of each matching member of the archives among them."""
    for file in files:
        if is_archive(file):
            yield from _read_archive(file, pattern)
        else:
            _check_size(str(file), file.stat().st_size)
            yield printable(file.relative_to(root).as_posix()), file.read_bytes()


def _read_archive(file: Path, pattern: str) -> Iterator[tuple[str, bytes]]:
    try:
        if file.suffix.lower() == ".zip":
            with zipfile.ZipFile(file) as archive:
                entries = [(entry.filename.replace("\\", "/"), entry) for entry in archive.infolist()]
                entries = [(name, entry) for name, entry in entries if _wanted(name, pattern)]
                _check_growth(file, sum(entry.file_size for _, entry in entries))
                for name, entry in entries:
                    _check_size(f"{name} in {file.name}", entry.file_size)
                    yield name, archive.read(entry)
        else:
            with tarfile.open(file) as tape:
                unpacked = 0
                for member in tape:
                    _check_growth(file, member.offset_data + member.size)  # even a skipped member is unpacked
                    if not member.isdir() and _wanted(member.name, pattern) and (stream := tape.extractfile(member)):
                        _check_size(f"{member.name} in {file.name}", member.size)
                        content = stream.read()
                        _check_growth(file, unpacked := unpacked + len(content))  # links may repeat a member
                        yield printable(member.name), content
                # tarfile takes a cut or damaged header for the end. A whole archive ends in zeros.
                if set(tape.fileobj.read(2**20)) != {0}:  # type: ignore[call-arg]
                    raise tarfile.ReadError("it has no end marker")
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        raise InputError(f"The archive {file.name} is damaged or incomplete ({str(error).splitlines()[0]}).") from None
    except (RuntimeError, KeyError) as error:  # a password, an unknown compression, a link that leads outside
        raise InputError(f"Cannot read the archive {file.name}: {error}") from None


def _wanted(path: str, pattern: str) -> bool:
    return bool(re.search(pattern, path)) and not _CLUTTER.search(path)


def printable(path: str) -> str:
    """Escapes the bytes of a name that is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _check_size(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{name} has {size:,} bytes; the limit for one file is {MAX_FILE_BYTES:,}.")


def _check_growth(archive: Path, size: int) -> None:
    if size > MAX_FILE_BYTES and size > (limit := MAX_FILE_BYTES + MAX_GROWTH * archive.stat().st_size):
        raise InputError(f"The archive {archive.name} unpacks to more than its limit of {limit:,} bytes.")


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
