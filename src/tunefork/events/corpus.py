"""Documents from a folder, an archive or one file."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO

from tunefork.data.splits import splits_among
from tunefork.events.documents import Document
from tunefork.events.standoff import Lines
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.progress import note

SUFFIXES = (".txt", ".a1", ".a2", ".ann")
MOST_FILE_BYTES, MOST_ARCHIVE_BYTES = 64 * 2**20, 2 * 2**30
_NOTES = re.compile(r"(readme|licen[cs]e)\b", re.IGNORECASE)

Files = dict[str, tuple[str, bytes]]  # one document's: by suffix, the file's place and its bytes


def read_corpus(
    source: Path, event_types: Collection[str] = (), *, answers: bool = True, to_train: bool = False
) -> list[Document]:
    """Read all documents. `event_types` adds to those that they show. Without `answers`, `.a2` files are skipped."""
    read = []
    for name, files in _documents(source, to_train=to_train).items():
        if ".txt" not in files:
            place = next(iter(files.values()))[0]
            raise TuneforkError(f"{place} has no text", f"Put {name}.txt beside it.")
        if not answers:
            files.pop(".a2", None)
        read.append((name, files, _lines(files, Lines(_decoded(*files[".txt"])))))
    types = {*event_types, *(kind for *_, lines in read for kind in lines.event_types())}
    apart = [lines for *_, lines in read if lines.given is not None]  # with the given entities in a file of their own
    given = {span.type for lines in apart for span in lines.given or ()}
    types |= {span.type for lines in apart for span in lines.spans.values()} - given
    return [_document(name, files, lines, types) for name, files, lines in read]


def read_predictions(source: Path, gold: Mapping[str, Document]) -> list[Document]:
    """A prediction needs only an `.a2` or `.ann` file. The text, and the entities if it has none, are gold's."""
    documents = []
    for name, files in _documents(source).items():
        if ".a2" not in files and ".ann" not in files:
            continue
        if name not in gold:
            raise TuneforkError(
                f"{files.get('.a2', files.get('.ann', ('',)))[0]} has no gold document",
                f"The gold documents are {listing(gold, most=3)}. Check --gold.",
            )
        lines = Lines(gold[name].text)
        if ".a1" not in files and not _is_brat(files):
            lines.spans = {span.id: span for span in gold[name].entities or ()}
        documents.append(_document(name, files, _lines(files, lines), ()))
    if not documents:
        raise TuneforkError(f"{source} holds no .a2 or .ann files", "Name the folder that `extract` wrote.")
    return documents


def _is_brat(files: Files) -> bool:
    """brat saves corrections to `.a1` and `.a2` files in an `.ann` file, which then counts alone unless it is empty."""
    if ".ann" in files and files.keys() & {".a1", ".a2"}:
        return bool(_decoded(*files[".ann"]).removeprefix("\ufeff").strip())
    return ".ann" in files


def _lines(files: Files, lines: Lines) -> Lines:
    for suffix in (".ann",) if _is_brat(files) else (".a1", ".a2"):
        if suffix in files:
            lines.read(files[suffix][0], _decoded(*files[suffix]))
            if suffix == ".a1":
                lines.given = list(lines.spans.values())
    return lines


def _document(name: str, files: Files, lines: Lines, types: Collection[str]) -> Document:
    brat = _is_brat(files)
    return lines.document(name, annotated=brat or ".a2" in files, brat=brat, event_types=types)


def _decoded(place: str, content: bytes) -> str:
    try:
        return content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise TuneforkError(
            f"byte {content[error.start]:#04x} is not {error.encoding.upper()} ({place}, line {line})",
            "Offsets count characters, so the encoding is not guessed. Save the file as UTF-8.",
        ) from error


def _documents(source: Path, *, to_train: bool = False) -> dict[str, Files]:
    """The files of each document, in the order of their names. They lie in one folder, or in the training split."""
    folders: dict[str, dict[str, Files]] = defaultdict(lambda: defaultdict(dict))
    try:
        for place, path, content in _files(source):
            folders[str(source / path.parent)][path.stem][path.suffix.lower()] = place, content
    except (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        advice = "Name a folder of .txt files and their annotations, or a whole .zip or .tar archive of one."
        raise TuneforkError(f"cannot read {source}: {str(error).partition(chr(10))[0]}", advice) from error
    # A licence or a readme does not count, and neither does any text above a folder of annotated documents.
    annotated = {name for name, found in folders.items() if any(set(files) != {".txt"} for files in found.values())}
    texts = {name for name, found in folders.items() if not all(map(_NOTES.match, found))}
    names = sorted(annotated | (texts - {str(source)}) if annotated else texts or folders)
    if not names:
        raise TuneforkError(f"{source} holds no .txt, .a1, .a2 or .ann files", "Check the path.")
    trained = [split for split in splits_among(list(map(Path, names))) if split.trains] if to_train else []
    if len(trained) == 1 and len(trained[0].members) == 1 and str(source) not in names:
        names = [str(trained[0].members[0])]
        note(f"{source} holds several splits, and {names[0]} is trained on")
    if len(names) > 1 and str(source) not in names:
        raise TuneforkError(f"{source} holds documents in {len(names)} folders", f"Name one of {listing(names)}.")
    found = dict(sorted(folders[names[0] if len(names) == 1 else str(source)].items()))
    if both := [name for name, files in found.items() if files.keys() & {".a1", ".a2"} and _is_brat(files)]:
        note(f"as in brat, the .ann file is read in place of the .a1 and .a2 of {listing(both, most=3)}")
    return found


def _files(source: Path) -> Iterator[tuple[str, PurePosixPath, bytes]]:
    """(place, path below `source`, bytes). A path may go on inside an archive, as in corpus.zip/train."""
    if source.is_dir():
        paths = [path for path in source.iterdir() if _wanted(PurePosixPath(path.name))]
        if all(path.suffix.lower() == ".txt" and _NOTES.match(path.stem) for path in paths):
            paths = list(source.rglob("*"))
        found = [(path, PurePosixPath(path.relative_to(source).as_posix())) for path in paths]
    elif source.is_file() and source.suffix.lower() in SUFFIXES:
        beside = [source, *(source.with_suffix(suffix) for suffix in SUFFIXES if suffix != source.suffix.lower())]
        found = [(path, PurePosixPath(path.name)) for path in beside]
    else:
        yield from _archived(source)
        return
    for path, below in found:
        if _wanted(below) and path.is_file():
            with path.open("rb") as file:
                yield str(path), below, _content(file, str(path))


def _archived(source: Path) -> Iterator[tuple[str, PurePosixPath, bytes]]:
    archive = next((path for path in (source, *source.parents) if path.is_file()), None)
    if archive is None:
        raise TuneforkError(f"there is no file or folder {source}", "Check the path.")
    inside, total = PurePosixPath(source.relative_to(archive).as_posix()), 0
    for name, size, file in _members(archive):
        if (total := total + size) > MOST_ARCHIVE_BYTES:
            raise TuneforkError(f"{archive} unpacks to more than 2 GB", "Unpack it, and name the folder.")
        if (path := PurePosixPath(name.replace("\\", "/").lstrip("/"))).is_relative_to(inside) and _wanted(path):
            place = f"{archive}/{path}"
            yield place, path.relative_to(inside), _content(file, place)


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    """Nothing is unpacked to disk, so a member's name cannot lead anywhere."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    with zipped.open(info) as file:
                        yield info.filename, info.file_size, file
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.isfile() and (stream := tar.extractfile(member)):
                yield member.name, member.size, stream


def _wanted(path: PurePosixPath) -> bool:
    return path.suffix.lower() in SUFFIXES and not any(part.startswith((".", "__MACOSX")) for part in path.parts)


def _content(file: IO[bytes], place: str) -> bytes:
    content = file.read(MOST_FILE_BYTES + 1)
    if len(content) > MOST_FILE_BYTES:
        raise TuneforkError(f"{place} is larger than 64 MB", "Cut it into documents.")
    return content
