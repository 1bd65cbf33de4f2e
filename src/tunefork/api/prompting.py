"""What `generate` and `tune reward` share: finding the prompts in a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tunefork.data.columns import find_column
from tunefork.data.examples import ExampleReader
from tunefork.data.table import Table
from tunefork.generation.prompts import Codec, Prompter, Template
from tunefork.runtime.errors import TuneforkError


@dataclass(frozen=True)
class PromptColumns:
    """The columns of a table that make its prompts, found before any model is loaded."""

    table: Table
    text: str | None
    ids: str | None
    label: str | None  # set only where every row must have one
    template: Template

    @classmethod
    def find(cls, table: Table, arguments: Mapping[str, Any], *, needs_label: bool) -> "PromptColumns":
        pattern, text = arguments["template"], arguments["text"]
        if pattern and text is None and arguments["ids"] is None:  # where the table does not tell, the template may
            fields = [column for column in table.columns if column != "label" and f"{{{column}}}" in pattern]
            text = find_column(table, "text", required=False) or max(fields, key=pattern.rfind, default=None)
        found = ExampleReader.find(table, text, arguments["ids"])
        text, ids = found.text, found.ids
        if ids and pattern:
            raise TuneforkError(f"--template cannot change the token ids in {ids!r}", "Give text, or leave it out.")
        label = None
        if needs_label or arguments["label"] or "{label}" in (pattern or ""):
            label = find_column(table, "label", arguments["label"], besides=[text, ids])
        return cls(table, text, ids, label if needs_label else None, Template(pattern, table.columns, text, label))

    def prompter(self, codec: Codec) -> Prompter:
        return Prompter(codec, self.template, ExampleReader(self.table, self.text, self.label, self.ids, codec.decode))
