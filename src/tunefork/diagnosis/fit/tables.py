"""Whether the tokenizer and the model agree on their special tokens, and whether an index can overrun a table."""

from collections.abc import Iterator

from tunefork.diagnosis.findings import Finding
from tunefork.diagnosis.fit.rows import Rows, refused, some_of
from tunefork.diagnosis.fit.subject import Subject, failure
from tunefork.models.limits import NO_LENGTH_LIMIT
from tunefork.models.loading import language_model_kind
from tunefork.models.loading.tokenizer_files import FEWEST_ROWS_USED
from tunefork.models.special_tokens import Frame, end_token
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


def check_padding(subject: Subject) -> Iterator[Finding]:
    tokenizer, limits = subject.tokenizer, subject.limits
    ours, theirs = tokenizer.pad_token_id, getattr(subject.config, "pad_token_id", None)
    decodes = language_model_kind(subject.config) == "causal"
    finds_the_end = decodes and subject.kind == "classifier"
    pads_wrong_side = tokenizer.padding_side == "left" and not decodes
    if ours is None:
        fix = "tunefork needs none. In your own code, set tokenizer.pad_token, as to its eos_token."
        yield Finding("warn", "The tokenizer has no padding token, so padding=True raises.", fix)
    elif ours != theirs and (theirs is not None or finds_the_end):
        message = f"The tokenizer pads with id {ours}, but the model's pad_token_id is {theirs}."
        fix = "Use the tokenizer that the model was trained with, or correct pad_token_id in config.json."
        if finds_the_end:
            yield Finding("fail", f"{message} The model finds the end of each row by that id.", fix)
        elif limits.position_rows > limits.length:
            yield Finding("fail", f"{message} The model counts its positions by that id.", fix)
        else:
            yield Finding("warn", message, fix)
    elif subject.kind == "causal" and ours == tokenizer.eos_token_id:
        message = f"{tokenizer.pad_token!r} both pads and ends a text, so masking labels by that id unteaches stopping."
        yield Finding("warn", message, "tunefork tells them apart. In your own code, mask labels by attention_mask.")
    elif not pads_wrong_side:
        yield Finding("pass", f"Rows are padded with {tokenizer.pad_token!r} (id {ours}).")
    if pads_wrong_side:
        message = "The tokenizer pads on the left, which moves the first token and every position of an encoder's row."
        yield Finding("warn", message, "Set padding_side to 'right'.")


def check_special_tokens(subject: Subject, rows: Rows | None) -> Iterator[Finding]:
    faults = list(_special_faults(subject))
    if rows:
        for doubt, faulty in rows.doubts.items():
            problem, _, advice = doubt.partition(". ")
            faults.append(Finding("warn", f"{some_of(rows, faulty)} {problem}.", advice))
    frame, spell = Frame.of(subject.tokenizer), subject.tokenizer.convert_ids_to_tokens
    layout = " ".join([*spell(list(frame.opening)), "TEXT", *spell(list(frame.closing))])
    read_as = f"A text is read as {layout}" if frame else "Nothing is put around a text"
    masks = f", and the mask is {subject.tokenizer.mask_token}" if subject.kind == "masked" else ""
    if rows and rows.markers and subject.kind in ("causal", "masked"):
        markers = listing(spell([token for token, _ in rows.markers.most_common()]))
        message = f"The rows hold {counted(rows.markers.total(), 'added marker')}, scored like words: {markers}."
        faults.append(
            Finding("warn", message, "To leave them out of `score` and `tune mlm`, name them with --protect.")
        )
    yield from faults or [Finding("pass", f"{read_as}{masks}.")]


def _special_faults(subject: Subject) -> Iterator[Finding]:
    tokenizer, own = subject.tokenizer, "Use the tokenizer that the model was trained with."
    jobs = {"bos": "start", "cls": "start", "eos": "end", "sep": "end", "pad": "padding", "mask": "mask"}
    ids = {getattr(tokenizer, f"{job}_token_id"): wording for job, wording in jobs.items()}
    for number, job in ids.items():
        if number is not None and number >= subject.limits.vocabulary:
            token = tokenizer.convert_ids_to_tokens(number)
            message = f"The {job} token {token!r} has id {number}, which the model's embedding lacks."
            yield Finding("fail", message, own)
    if subject.kind == "masked" and tokenizer.mask_token_id is None:
        yield Finding("fail", "The tokenizer has no mask token, which a masked model needs.", own)
    if subject.kind != "causal":
        return
    stated = getattr(subject.config, "eos_token_id", None)
    stops = [] if stated is None else stated if isinstance(stated, list) else [stated]
    end = end_token(tokenizer)
    if end is None:
        yield Finding("warn", "The tokenizer has no end-of-text token.", "Set its eos_token, and save it again.")
    elif stops and end not in stops:
        message = f"The tokenizer ends a text with id {end}, but the model's eos_token_id is {stated}."
        yield Finding("warn", message, "generate() stops at the model's. Correct eos_token_id in config.json.")
