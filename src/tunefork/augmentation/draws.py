"""The outputs that a work folder has written, so that sampling more from it gives rows that are new to all of them."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tunefork.augmentation.options import AugmentOptions
from tunefork.augmentation.writers import Draft, Reply, Request
from tunefork.data.checksums import file_checksum
from tunefork.data.examples import Text
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table
from tunefork.runs.journal import Journal
from tunefork.runs.run import Run
from tunefork.runs.settings import differences
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.processes import is_first, on_first


class Files(NamedTuple):
    """The names of a draw's files in the work folder."""

    texts: str
    preview: str
    journal: str  # of the writer's replies, until the output is written
    review: str

    @classmethod
    def of(cls, number: int) -> "Files":
        stem, review = f"draw-{number + 1}", f"review-{number + 1}.html" if number else "review.html"
        return cls(f"{stem}.json", f"{stem}.preview.json", f"{stem}.journal", review)


@on_first
def draws_that_wrote(work: Run, out: Path) -> list[int]:
    """The numbers, from 0, of the draws whose output is the file `out`. It is known by content, whatever its name."""
    found = file_checksum([out]) if out.is_file() else None
    return [number for number, draw in enumerate(work.record.get("draws", [])) if draw["checksum"] == found]


class Draw:
    """The sampling of one output file.

    If that file exists, it must be the one that these options have written. With --eval it may have been edited.
    """

    def __init__(self, work: Run, options: AugmentOptions) -> None:
        self.work, self.options = work, options
        self.settings = options.wanted.values() | options.sampling.values() | {"seed": options.training.seed}
        if options.server.endpoint:  # a server's model may differ from call to call
            self.settings["model"] = options.writer.model
        self.draws: list[dict[str, Any]] = work.record.setdefault("draws", [])
        self._replies: dict[str, list[Draft]] = {}
        self._lock = threading.Lock()
        changes = {
            n: differences(self.draws[n]["settings"], self.settings) for n in draws_that_wrote(work, options.out)
        }
        edited = None if changes or options.eval is None else on_first(self._edited_draw)()
        self.is_written, self.is_edited = bool(changes) or edited is not None, edited is not None
        if changes:
            self.number = min(changes, key=lambda number: len(changes[number]))
            if changes[self.number]:
                problem = f"{options.out} would be overwritten with other rows"
                raise TuneforkError(problem, *changes[self.number], "Name another --out, or delete it.")
        elif edited is not None:
            self.number = edited
        else:
            on_first(self._refuse_other_file)()
            # A draw is recorded just before its output takes its name. If its journal is here, it got no further.
            self.number = len(self.draws) - on_first(work.files.owns)(Files.of(len(self.draws) - 1).journal)
        self.files = Files.of(self.number)

    @property
    def result(self) -> dict[str, Any]:
        return self.draws[self.number]["result"]

    def earlier_texts(self) -> Iterator[Text]:
        for number in range(self.number):
            yield from self._texts(number)

    def begin(self) -> int:
        """Open the journal, and return how many drafts it holds from before the run was stopped."""
        self._replies = {key: [Draft(*one) for one in drafts] for key, drafts in on_first(self._open_journal)()}
        return sum(map(len, self._replies.values()))

    def stored(self, request: Request) -> list[Draft] | None:
        return self._replies.get(self._key(request))

    def keep(self, replies: Sequence[Reply]) -> None:
        """Add to the journal. Any thread may call it."""
        if is_first():
            with self._lock, full_disk_explained(self._journal.path):
                self._journal.append([json.dumps([self._key(request), drafts]) for request, drafts in replies])

    def record(self, output: Path, texts: Sequence[Text], result: Mapping[str, Any]) -> None:
        """Record the draw, whose complete `output` is about to take its name."""
        self._refuse_other_file()
        listed = json.dumps(texts, ensure_ascii=False, indent=0)
        self.work.save(lambda folder: (folder / self.files.texts).write_text(listed, encoding="utf-8"))
        entry = {"checksum": file_checksum([output]), "settings": self.settings, "result": dict(result)}
        self.work.update(draws=[*self.draws[: self.number], entry])

    def finish(self) -> None:
        """Call it once the output has its name."""
        self.draws = on_first(lambda: self.work.record["draws"])()
        on_first(self.work.files.remove)([self.files.journal])

    def _open_journal(self) -> list[Any]:
        self.work.files.claim(self.files.journal)
        path = self.work.path / self.files.journal
        self._journal = Journal.open(path) if path.exists() else Journal.create(path, {"command": "augment"})
        return [json.loads(entry) for entry in self._journal.replay()]

    def _key(self, request: Request) -> str:
        """All that a reply depends on."""
        asked = [request.label, [one.whole for one in request.shown], request.drafts, request.seed]
        settings = [self.settings.get("model"), self.options.sampling.values()]
        return hashlib.sha256(json.dumps([asked, settings]).encode()).hexdigest()[:16]

    def _texts(self, number: int) -> list[Text]:
        stored = json.loads((self.work.path / Files.of(number).texts).read_bytes())
        return [text if isinstance(text, str) else (text[0], text[1]) for text in stored]

    def _edited_draw(self) -> int | None:
        """The draw that has the most texts in the file --out, if any has."""
        if not (self.draws and self.options.out.is_file()):
            return None
        rows = open_table(self.options.out, ReadOptions()).rows()
        cells = {cell for row in rows for cell in row.values() if isinstance(cell, str)}
        written = ({one if isinstance(one, str) else one[1] for one in self._texts(n)} for n in range(len(self.draws)))
        shared, number = max((len(cells & texts), number) for number, texts in enumerate(written))
        return number if shared else None

    def _refuse_other_file(self) -> None:
        if os.path.lexists(out := self.options.out):
            raise TuneforkError(
                f"{out} already exists, and would be overwritten",
                f"No run in {self.work.path} wrote it, or it has changed since.",
                "Name another --out, or move the file away.",
            )
