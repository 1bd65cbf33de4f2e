"""Users' text on a terminal."""


def visible(text: str) -> str:
    """Control characters are spelled out, so that a file cannot send commands to the terminal."""
    return "".join(c if c.isprintable() or c == "\u3000" else repr(c)[1:-1] for c in text)
