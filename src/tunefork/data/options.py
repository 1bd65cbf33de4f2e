"""What a user can say about a file, where detection is wrong or cannot decide."""

from tunefork.runtime.options import OptionGroup


class ReadOptions(OptionGroup):
    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | int | None = None
    skip_damaged: bool = False
