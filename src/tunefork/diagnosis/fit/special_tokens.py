"""Whether the tokenizer and the model agree on padding, and on the other tokens that are not text."""

from collections.abc import Iterator

from tunefork.diagnosis.findings import Finding
from tunefork.diagnosis.fit.rows import Rows
from tunefork.diagnosis.fit.subject import Subject
from tunefork.diagnosis.fit.tables import some_of
from tunefork.models.loading import language_model_kind
from tunefork.models.special_tokens import Frame, end_token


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
