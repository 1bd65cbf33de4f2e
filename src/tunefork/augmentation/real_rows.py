"""The user's labelled rows, how many new rows each is to prompt, and the samples that are shown beside them."""

import json
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunefork.augmentation.options import AugmentOptions, Wanted
from tunefork.data.checksums import checksum
from tunefork.data.columns import find_column
from tunefork.data.examples import Example, ExampleReader, by_label
from tunefork.data.reading import open_table
from tunefork.data.writing import check_output
from tunefork.runs.run import Run
from tunefork.runtime.errors import TuneforkError


@dataclass(frozen=True)
class RealRows:
    reader: ExampleReader  # of all the rows, also those that --limit leaves out
    examples: list[Example]
    quotas: dict[int, int]  # new rows by row number

    @classmethod
    def read(cls, options: AugmentOptions, work: Run) -> "RealRows":
        table = open_table(options.data, options.reading)
        text = find_column(table, "text", options.text, besides=[options.label])
        reader = ExampleReader(table, text).labelled(options.label)
        check_output(options.out, inputs=table.paths)
        seed = options.training.seed
        # Another seed samples other new rows from a finished run, but for the same real ones.
        examples = reader.sample(options.limit, work.record["settings"]["seed"] if work.result else seed)
        return cls(reader, examples, _quotas(examples, options.wanted, seed))

    @property
    def texts(self) -> list[str]:
        return [example.text for example in self.examples]

    @property
    def text_column(self) -> str:
        return str(self.reader.text)

    @property
    def label_column(self) -> str:
        return str(self.reader.label)


def _quotas(examples: Sequence[Example], wanted: Wanted, seed: int) -> dict[int, int]:
    """With --balance, the real and new rows of each label come to --per-row times the commonest label's real ones."""
    if not wanted.balance:
        return {example.number: wanted.per_row for example in examples}
    groups, rng = by_label(examples).values(), random.Random(seed)
    quotas: dict[int, int] = {}
    total = wanted.per_row * max(map(len, groups))
    for group in groups:
        each, rest = divmod(total - len(group), len(group))
        quotas |= {one.number: each + (place < rest) for place, one in enumerate(rng.sample(group, len(group)))}
    if not any(quotas.values()):
        problem = f"--balance has nothing to fill: every label already has {total:,} rows"
        raise TuneforkError(problem, "Leave it out, or add --per-row 2 to double every label.")
    return quotas


def save_preview(work: Run, name: str, samples: Iterable[tuple[Example, Mapping[str, Any]]]) -> None:
    """Store samples, each a real row and what to show beside it. The file names the row by its checksum alone."""
    rows = [{"label": source.label, **shown, "source": checksum([source.text.encode()])} for source, shown in samples]
    work.save(lambda folder: (folder / name).write_text(json.dumps(rows, ensure_ascii=False), encoding="utf-8"))


def read_preview(work: Run, name: str, examples: Sequence[Example]) -> list[dict[str, Any]]:
    texts = {checksum([example.text.encode()]): example.text for example in examples}
    return [row | {"source": texts[row["source"]]} for row in json.loads((work.path / name).read_bytes())]
