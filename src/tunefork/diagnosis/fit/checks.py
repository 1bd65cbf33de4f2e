"""Every check, in the order in which they are shown."""

from collections.abc import Iterable

from tunefork.diagnosis.findings import CheckFinding, Finding
from tunefork.diagnosis.fit import contents, passes, special_tokens, tables
from tunefork.diagnosis.fit.rows import Rows
from tunefork.diagnosis.fit.subject import Subject
from tunefork.diagnosis.fit.weights import check_weights


def run_checks(subject: Subject, rows: Rows | None) -> list[CheckFinding]:
    """A check that lacks its tokenizer or its rows is left out. No finding stops another check."""
    tokenizes = subject.tokenizer is not None
    checks: dict[str, Iterable[Finding]] = {
        "weights": check_weights(subject),
        "tokenizer": tables.check_tokenizer(subject),
        "token ids": tables.check_ids(subject, rows) if rows else (),
        "positions": tables.check_positions(subject, rows),
        "token types": tables.check_types(subject, rows),
        "padding": special_tokens.check_padding(subject) if tokenizes else (),
        "special tokens": special_tokens.check_special_tokens(subject, rows) if tokenizes else (),
        "unknown tokens": contents.check_unknown(subject, rows) if rows and tokenizes else (),
        "lengths": contents.check_lengths(rows) if rows else (),
        "rows": contents.check_rows(rows) if rows else (),
        "labels": contents.check_labels(subject, rows) if rows else (),
        "loss": passes.check_loss(subject, rows) if rows else (),
        "gradients": passes.check_gradients(subject, rows),
    }
    return [CheckFinding(**vars(finding), check=name) for name, findings in checks.items() for finding in findings]
