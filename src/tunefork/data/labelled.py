"""Finding what the rows for a classifier are: a text or a pair of texts, with one label or several."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import zip_longest

from tunefork.data.columns import find_column, name_key, named_column, suited_columns, varied_texts
from tunefork.data.contents import first_contents
from tunefork.data.examples import ExampleReader
from tunefork.data.label_sets import SetCells
from tunefork.data.pairs import PAIR_NAMES
from tunefork.data.table import Table
from tunefork.data.token_labels import refuse_token_labels
from tunefork.data.values import text_of
from tunefork.runtime.errors import TuneforkError, listing


def text_reader(
    table: Table, text: str | None, pair: str | None, ids: str | None = None, label: str | None = None
) -> ExampleReader:
    """A reader of the table's texts, pairs or token ids. The arguments are the columns that were named."""
    if pair is None:
        return ExampleReader.find(table, text, ids, label)
    if ids is not None:
        raise TuneforkError("both --pair and --ids were given", "A row of ids holds both its texts. Give one of them.")
    second, labels = named_column(table, "pair", pair), label and find_column(table, "label", label)
    if (first := find_column(table, "text", text, besides=[second, labels])) == second:
        raise TuneforkError(f"--text and --pair are both {first!r}", "Name two different columns.")
    return ExampleReader(table, first, pair=second)


def labelled_reader(
    table: Table, text: str | None, pair: str | None, ids: str | None, label: str | None
) -> ExampleReader:
    """As `text_reader`, with the label column. Each of its cells is one label."""
    try:
        reader = text_reader(table, text, pair, ids, label).labelled(label)
    except TuneforkError:
        refuse_token_labels(table, table.columns if label is None else [find_column(table, "label", label)])
        raise
    column = str(reader.label)
    # A list of tags may have been taken for token ids, and a list of words for labels.
    is_swapped = reader.ids and first_contents(table, [column])[column].are_lists
    refuse_token_labels(table, [column, *[str(reader.ids)] * bool(is_swapped)])
    return reader


def training_reader(
    table: Table,
    text: str | None,
    pair: str | None,
    ids: str | None,
    label: str | None,
    separator: str | None,
    *,
    started: bool = False,
) -> ExampleReader:
    """The reader of rows to train on. Unless its run has `started`, it refuses to drop a second text."""
    if is_open := text is None and pair is None and ids is None and not started:
        _refuse_two(table, suited_columns(table, "text", [label and find_column(table, "label", label)]))
    reader = labelled_reader(table, text, pair, ids, label)
    if is_open and reader.text:
        _refuse_two(table, [reader.text, *_other_texts(reader)])
    return replace(reader, sets=SetCells.find(table, str(reader.label), separator))


def reader_like(
    reader: ExampleReader,
    table: Table,
    named: Sequence[str | None] = (),
    known: Collection[str] = (),
    *,
    labelled: bool = True,
) -> ExampleReader:
    """A reader of more rows of the same kind, from columns of the same names where `table` has them.

    `named` are the text, pair, ids and label columns that the user has named for both, and `known` the labels.
    """
    own = (name if name in table.columns else None for name in (reader.text, reader.pair, reader.ids, reader.label))
    text, pair, ids, label = (given or name for given, name in zip_longest(named, own))
    if reader.pair and not pair:
        problem = f"{table.name} has no column {reader.pair!r}, which in DATA has the second text of each pair"
        raise TuneforkError(problem, f"Its columns are {listing(table.columns)}.", "Name them as in DATA.")
    other = text_reader(table, text, pair, ids, label if labelled else None)
    if not labelled:
        return other
    other = other.labelled(label)
    if reader.sets is None:
        return other
    sets = SetCells.find(table, str(other.label), reader.sets.separator, known)  # which may be in another form
    return replace(other, sets=sets or SetCells())


def _other_texts(reader: ExampleReader) -> list[str]:
    """The columns that hold a text in most rows. One that only spells out the label is no text."""
    table, label = reader.table, str(reader.label)
    columns = first_contents(table, (column for column in table.columns if column != label))
    varied, labels = varied_texts(columns), {text_of(row[label]) for row in table.head}
    return [
        column
        for column, held in columns.items()
        if column != reader.text and 2 * len(held.values) > len(table.head)
        if (held.are_prose and (column in varied or (held.words > 4 and held.repeat)))
        or (held.are_sentences and name_key(column) in PAIR_NAMES)
        if len({(text_of(row[label]), text_of(row[column])) for row in table.head}) > len(labels)
    ]


def _refuse_two(table: Table, texts: list[str]) -> None:
    if len(texts) < 2:
        return
    first, second, *_ = sorted(texts, key=table.columns.index)
    raise TuneforkError(
        f"cannot tell which column of {table.name} holds the text",
        f"It could be any of {listing(sorted(texts, key=table.columns.index))}, or a row could be a pair.",
        f'To label pairs, add --text "{first}" --pair "{second}". To label one text, name it with --text alone.',
    )
