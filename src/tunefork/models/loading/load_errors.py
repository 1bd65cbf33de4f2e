"""Keeps `transformers` quiet while it loads, and turns its failures into one clear message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers

from tunefork.models.loading.hub import download_command, is_hub_name
from tunefork.runtime.device_errors import reason
from tunefork.runtime.errors import TuneforkError


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the reports and progress bars of `transformers`. What matters in them is checked by our own code."""
    logging = transformers.utils.logging
    level, hook = logging.get_verbosity(), logging.set_tqdm_hook(_no_bar)
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


@contextmanager
def while_loading(what: str, name: str) -> Iterator[None]:
    """Turn any failure to load `name` into one clear error. `what` is "model", "adapter" or "tokenizer"."""
    if Path(name).is_file():
        advice = "Name the folder that holds it."
        if Path(name).suffix in (".keras", ".h5", ".joblib", ".pkl"):
            advice = "Load a model of Keras or scikit-learn yourself, and give it as an object or as FILE.py:NAME."
        raise TuneforkError(f"cannot load the {what} {name}: it is a file", advice)
    if not Path(name).is_dir() and not is_hub_name(name):
        advice = "Check the path." + " Only a Hub name takes a @REVISION." * ("@" in name)
        raise TuneforkError(f"cannot load the {what} {name!r}: there is no such folder", advice)
    try:
        with quietly():
            yield
    except (TuneforkError, MemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise needs_code(what, name, "It names classes of its own, in `auto_map`.") from error
        cause = f"{type(error).__name__}: {reason(error)}"
        advice = "Check that the folder is complete, and was written by save_pretrained."
        if is_hub_name(name):
            mend = f"{download_command(name)} --force-download"
            advice = f"Check that `transformers` can load it. `{mend}` mends the cache."
        if what == "tokenizer":
            advice += " If the tokenizer is elsewhere, name it with --tokenizer."
        raise TuneforkError(f"cannot load the {what} {name!r}", cause, advice) from error


def needs_code(what: str, name: str, why: str) -> TuneforkError:
    return TuneforkError(
        f"loading the {what} {name!r} could run code from it, and tunefork never does that",
        why,
        "If you trust it, load it yourself and pass it to the library's function.",
    )


def _no_bar(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return factory(*args, **kwargs | {"disable": True})
