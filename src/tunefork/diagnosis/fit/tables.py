"""The three tables that an index can overrun: token ids, positions and token types."""

from collections.abc import Iterator

from tunefork.diagnosis.findings import Finding
from tunefork.diagnosis.fit.rows import Faulty, Rows
from tunefork.diagnosis.fit.subject import Subject, failure
from tunefork.models.limits import NO_LENGTH_LIMIT
from tunefork.models.loading.tokenizer_files import FEWEST_ROWS_USED
from tunefork.runtime.errors import counted, listing


def check_tokenizer(subject: Subject) -> Iterator[Finding]:
    if subject.no_tokenizer:
        yield failure(subject.no_tokenizer, "The checks that need a tokenizer are left out: ")
        return
    tokens, rows = len(subject.tokenizer), subject.limits.vocabulary
    added = [token for token, number in subject.tokenizer.get_added_vocab().items() if number >= rows]
    sizes = f"The tokenizer has {tokens:,} tokens, but the model's embedding has {rows:,} rows."
    own = "Use the tokenizer that the model was trained with"
    if tokens - len(added) > rows:
        yield Finding("fail", f"{sizes} They do not belong together.", f"{own}.")
    elif added:
        message = f"{sizes} {listing(added)} {'was' if len(added) == 1 else 'were'} added to the tokenizer alone."
        yield Finding("fail", message, f"{own}, or resize and retrain its embedding.")
    elif tokens < FEWEST_ROWS_USED * rows:
        yield Finding("warn", sizes, f"{own}, if this is not it.")
    else:
        yield Finding("pass", f"The tokenizer's {tokens:,} tokens fit the embedding's {rows:,} rows.")


def check_ids(subject: Subject, rows: Rows) -> Iterator[Finding]:
    if rows.bad_ids.count:
        yield refused(rows.bad_ids)
    elif rows.tokens:
        yield Finding("pass", f"All {rows.tokens:,} ids are from 0 to {subject.limits.vocabulary - 1}.")


def check_positions(subject: Subject, rows: Rows | None) -> Iterator[Finding]:
    length, faults = subject.limits.length, []
    holds = f"The model holds {length:,} tokens" if length < NO_LENGTH_LIMIT else "The model has no limit on length"
    if rows and rows.too_long.count and rows.corpus.holds_ids:
        faults.append(refused(rows.too_long))
    elif rows and rows.too_long.count:
        message = f"{holds}, which is too few for {some_of(rows, rows.too_long)}."
        fix = f"tunefork cuts such texts or reads them in windows. In your own code, truncate with max_length={length}."
        faults.append(Finding("warn", message, fix))
    if subject.tokenizer is not None and length < (stated := subject.tokenizer.model_max_length) < NO_LENGTH_LIMIT:
        message = f"{holds}, but the tokenizer truncates at {stated:,}."
        faults.append(Finding("warn", message, f"Set its model_max_length to {length}."))
    fit = ", and every row fits" if rows and rows.tokens else ""
    yield from faults or [Finding("pass", f"{holds}{fit}.")]


def check_types(subject: Subject, rows: Rows | None) -> Iterator[Finding]:
    types, tokenizer = subject.limits.types, subject.tokenizer
    if types is None:
        yield Finding("pass", "The model has no table of token types.")
        return
    faults = [refused(rows.bad_types)] if rows and rows.bad_types.count else []
    knows = f"The model knows {counted(types, 'token type')}"
    if tokenizer is not None and (highest := max(tokenizer("a", "b").get("token_type_ids", [0]))) >= types:
        message = f"{knows}, but the tokenizer gives type {highest} to the second text of a pair."
        faults.append(Finding("warn", message, "Tokenize pairs with return_token_type_ids=False."))
    yield from faults or [Finding("pass", f"{knows}{', and no row has another' if rows else ''}.")]


def refused(faulty: Faulty) -> Finding:
    """In the words with which the other commands refuse the first of these rows."""
    assert faulty.error is not None
    return failure(faulty.error, f"In {faulty.count:,} rows, of which this is the first: " if faulty.count > 1 else "")


def some_of(rows: Rows, faulty: Faulty) -> str:
    which = "the first is row" if faulty.count > 1 else "row"
    return f"{faulty.count:,} of {counted(rows.count, 'row')} ({which} {faulty.first})"
