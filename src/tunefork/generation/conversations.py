"""Rows as conversations that a model is to answer."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tunefork.data.conversations import Conversation, Layout
from tunefork.data.examples import Example, ExampleReader


@dataclass(kw_only=True)
class ConversationReader(ExampleReader):
    """Its examples have all that is said before the answer as their text."""

    layout: Layout

    def every_row(self) -> Iterator[Example]:
        for example in ExampleReader.every_row(replace(self, text=None)):
            conversation = self.conversation(example)
            yield replace(example, text=conversation.text if conversation else "")

    def conversation(self, example: Example) -> Conversation | None:
        return self.layout.read(example.row, self.place(example.number))
