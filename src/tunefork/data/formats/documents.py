"""One document a file, labelled by the name of its folder."""

import unicodedata
from collections.abc import Iterator, Sequence

from tunefork.data.chunks import Chunk, text_schema
from tunefork.data.columns import LABEL, TEXT
from tunefork.data.formats.base import Format
from tunefork.data.source import END_OF_FILE, Source, share_encoding
from tunefork.data.table import Part, Tally

_UNLABELLED = ("unsup", "unlabeled", "unlabelled")  # the first is IMDB's


def read_shards(sources: Sequence[Source]) -> Part:
    share_encoding(sources)
    for source in (source for source in sources if _label(source) is None):
        source.note(f"the documents in the folder {source.path.parent.name!r} get no label.")

    def rows(tally: Tally) -> Iterator[dict[str, str | None]]:
        for source in sources:
            with source.open_text() as file:
                text = file.read().removesuffix(END_OF_FILE).strip().replace("\r\n", "\n").replace("\r", "\n")
            if text:
                yield {TEXT: text, LABEL: _label(source)}
            else:
                tally.empty += 1

    def chunks(tally: Tally) -> Iterator[Chunk]:
        return tally.chunked(rows(tally))

    return Part(text_schema([TEXT, LABEL]), chunks, has_rows=sum(1 for _ in rows(Tally())) > 0)


def _label(source: Source) -> str | None:
    name = unicodedata.normalize("NFC", source.path.absolute().parent.name)  # macOS takes accents apart
    return None if name.lower() in _UNLABELLED else name


DOCUMENTS = Format("documents", (), lambda source: read_shards([source]), read_shards=read_shards)
