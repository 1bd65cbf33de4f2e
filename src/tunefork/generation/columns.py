"""Which columns of a table make its prompts."""

from dataclasses import dataclass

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
    def find(
        cls, table: Table, text: str | None, ids: str | None, label: str | None, template: str | None, needs_label: bool
    ) -> "PromptColumns":
        if template and text is None and ids is None:  # where the table does not tell, the template may
            fields = [column for column in table.columns if column != "label" and f"{{{column}}}" in template]
            text = find_column(table, "text", required=False) or max(fields, key=template.rfind, default=None)
        found = ExampleReader.find(table, text, ids)
        text, ids = found.text, found.ids
        if ids and template:
            raise TuneforkError(f"--template cannot change the token ids in {ids!r}", "Give text, or leave it out.")
        uses_label = needs_label or label or "{label}" in (template or "")
        label = find_column(table, "label", label, besides=[text, ids]) if uses_label else None
        return cls(table, text, ids, label if needs_label else None, Template(template, table.columns, text, label))

    def prompter(self, codec: Codec) -> Prompter:
        return Prompter(codec, self.template, ExampleReader(self.table, self.text, self.label, self.ids, codec.decode))
