"""The few samples that the summary and the report show. Their files name a real row by its checksum, not its text."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tunefork.data.checksums import checksum
from tunefork.data.examples import Example
from tunefork.runs.run import Run


def save_preview(work: Run, name: str, samples: Iterable[tuple[Example, Mapping[str, Any]]]) -> None:
    """Each sample is the real row that prompted it, and what to show beside that."""
    rows = [{"label": source.label, **shown, "source": checksum([source.text.encode()])} for source, shown in samples]
    work.save(lambda folder: (folder / name).write_text(json.dumps(rows, ensure_ascii=False), encoding="utf-8"))


def read_preview(work: Run, name: str, examples: Sequence[Example]) -> list[dict[str, Any]]:
    texts = {checksum([example.text.encode()]): example.text for example in examples}
    return [row | {"source": texts[row["source"]]} for row in json.loads((work.path / name).read_bytes())]
