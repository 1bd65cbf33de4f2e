"""Functions that users name as FILE.py:NAME."""

import hashlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tunefork.runtime.errors import TuneforkError, did_you_mean

imported_files: set[Path] = set()


def names_a_function(source: object) -> bool:
    return isinstance(source, str) and re.fullmatch(r".+\.py(:[\w.]*)?", source) is not None


def split_function(source: str) -> tuple[Path, str]:
    """The whole path of FILE.py, and NAME."""
    file, _, name = source.rpartition(".py:")
    if not file or not name:
        raise TuneforkError(f"{source!r} does not name a function", "Write it as FILE.py:NAME.")
    path = Path(f"{file}.py").resolve()
    if not path.is_file():
        raise TuneforkError(f"there is no file {file}.py", "Write the function as FILE.py:NAME.")
    return path, name


def load_function(source: str) -> Callable[..., Any]:
    if not callable(found := load_object(source)):
        raise TuneforkError(
            f"{source} is a {type(found).__name__}, not a function", "Name something that can be called."
        )
    return found


def load_object(source: str) -> Any:
    """Import the file and return what NAME stands for. It may be dotted, as in `judge.py:pipeline.predict_proba`."""
    path, name = split_function(source)
    file = source.rpartition(".py:")[0]
    module_name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None and spec.loader is not None  # true of every path that ends in .py
    found: Any = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = found
    imported_files.add(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    with blaming(f"importing {file}.py"):
        spec.loader.exec_module(found)
    for part in name.split("."):
        if not hasattr(found, part):
            raise TuneforkError(f"{file}.py has no {name!r}", did_you_mean(part, dir(found)) or "Check the name.")
        found = getattr(found, part)
    return found


def describe(source: object) -> str:
    """A name for a path, a function or a loaded model that is the same in every process."""
    if isinstance(source, str | Path):
        return str(source)
    return getattr(source, "name_or_path", "") or getattr(source, "__qualname__", type(source).__name__)


def is_instance(thing: object, *class_names: str) -> bool:
    """`isinstance` by the names of classes, for those of a library that need not be installed."""
    return any(ancestor.__name__ in class_names for ancestor in type(thing).__mro__)


def is_keras(thing: object) -> bool:
    """Whether it is a model or a layer of Keras."""
    return any(re.match(r"(tf_)?keras\.", ancestor.__module__) for ancestor in type(thing).__mro__)


def error_text(error: BaseException) -> str:
    """Its type and its message, without the codes by which Keras makes a part bold."""
    return re.sub("\x1b\\[[01]m", "", f"{type(error).__name__}: {error}")


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Report an exception in a user's code as their input's fault, with the line that raised it."""
    try:
        yield
    except Exception as error:
        package = Path(__file__).parents[1]
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not Path(f.filename).is_relative_to(package)]
        frames = [frame for frame in frames if not {"site-packages", "dist-packages"} & set(Path(frame.filename).parts)]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f"It happened at {own[-1].filename}, line {own[-1].lineno}: {own[-1].line}" if own else ""
        advice = "Fix that code; " * bool(own) + "--debug shows the whole traceback."
        raise TuneforkError(f"{what} raised {error_text(error)}", place, advice) from error
