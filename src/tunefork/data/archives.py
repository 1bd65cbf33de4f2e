"""A ZIP archive as a folder. It is unpacked into a temporary one that lasts as long as the process."""

import atexit
import io
import lzma
import shutil
import tempfile
import zipfile
import zlib
from functools import cache
from pathlib import Path

from tunefork.data.encodings import guess_encoding, is_utf8
from tunefork.data.limits import LONGEST_ROW, MOST_GROWTH
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.progress import note

_NAMED_IN_UTF8 = 0x800
_ARCHIVES: dict[Path, Path] = {}  # by the folder that stands for each


def through_archives(path: Path) -> Path:
    """Where `data.zip`, `data.zip/test` or `data.zip/*.csv` lies once unpacked. Any other path stays as it is."""
    for archive in (path, *path.parents):
        if archive.suffix.lower() == ".zip" and archive.is_file():
            status = archive.stat()
            folder = _unpacked(archive, (archive.resolve(), status.st_mtime_ns, status.st_size))
            if folder is not None:
                return _below_wrappers(folder) if archive == path else folder / path.relative_to(archive)
    return path


def archive_of(path: Path) -> Path | None:
    """The archive that a file was unpacked from, if it was."""
    return next((archive for folder, archive in _ARCHIVES.items() if path.is_relative_to(folder)), None)


def as_typed(text: str) -> str:
    """A path or a message, with the names of archives in place of their temporary folders."""
    for folder, archive in _ARCHIVES.items():
        text = text.replace(str(folder), str(archive))
    return text


@cache
def _unpacked(archive: Path, version: object) -> Path | None:
    """Unpack an archive, once for each `version` of it. Return None for a workbook, a tensor, an array or no ZIP."""
    with archive.open("rb") as file:
        if file.read(2) != b"PK":
            return None
    folder = Path(tempfile.mkdtemp(prefix="tunefork-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        with zipfile.ZipFile(archive, metadata_encoding=_encoding_of_names(archive)) as packed:
            if any(name.endswith(("[Content_Types].xml", "/data.pkl", ".npy")) for name in packed.namelist()):
                return None
            _check_size(archive, packed)
            with full_disk_explained(folder.parent):
                for member in packed.infolist():
                    member.filename = member.filename.replace("\\", "/")  # as PowerShell 5 writes them
                    packed.extract(member, folder)  # which keeps every name inside the folder
    except TuneforkError:
        raise
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError) as error:
        advice = "If it is damaged or cut short, copy it again. Otherwise unpack it, and give the folder."
        cause = "it needs a password" if "password" in str(error) else error
        raise TuneforkError(f"cannot unpack {archive}: {cause}", advice) from error
    _ARCHIVES[folder] = archive
    return folder


def _below_wrappers(folder: Path) -> Path:
    """The folder that holds the data, below any that only wrap it. An archive is often made of one folder."""
    inner = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX"))]
    is_wrapper = len(inner) == 1 and inner[0].is_dir() and "=" not in inner[0].name
    return _below_wrappers(inner[0]) if is_wrapper else folder


def _check_size(archive: Path, packed: zipfile.ZipFile) -> None:
    size = sum(member.file_size for member in packed.infolist())
    if size > LONGEST_ROW + MOST_GROWTH * archive.stat().st_size:
        raise TuneforkError(
            f"{archive} unpacks to {size:,} bytes, more than {MOST_GROWTH} times its size, which is the limit",
            "If that is as it should be, unpack it and give the folder.",
        )


def _encoding_of_names(archive: Path) -> str | None:
    """The encoding of the names in an archive. Windows uses its code page and macOS UTF-8, and neither says so."""
    with zipfile.ZipFile(archive) as packed:
        unmarked = [member.orig_filename for member in packed.infolist() if not member.flag_bits & _NAMED_IN_UTF8]
    names = "\n".join(unmarked).encode("cp437")
    if is_utf8(io.BytesIO(names)):
        return "utf-8"
    encoding = guess_encoding(names)
    note(f"{archive}: the names in it are read as {encoding}. If that is wrong, unpack it and give the folder.")
    return encoding
