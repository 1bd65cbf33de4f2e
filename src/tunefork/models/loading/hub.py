"""The files of a model, from a folder, from the Hugging Face cache, or else from the Hub.

What is cached is used without asking the Hub, so no state of the network can delay it. Files that are missing come
from the commit that is cached, so that the parts of a model always belong together.
"""

import errno
import json
import queue
import re
import threading
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from tunefork.runtime.device_errors import reason
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn

SECONDS_TO_ANSWER: float = min(constants.HF_HUB_ETAG_TIMEOUT, 3600)  # 10, unless the user has set it
SECONDS_TO_ANSWER_IF_CACHED = 2.0  # about a file that the model can do without
MODULES_FILE, GENERATION_FILE, TOKENIZER_CONFIG = "modules.json", "generation_config.json", "tokenizer_config.json"
_OPTIONAL_FILES = frozenset({MODULES_FILE, GENERATION_FILE, TOKENIZER_CONFIG})

# Configs and vocabularies, at the top or in the numbered folder of a sentence-transformers module.
_SMALL_FILE = re.compile(r"(\d+_[^/]+/)?[^/]+\.(json|txt|jinja|model|bpe|codes|spm|tiktoken|tokenizer)")


def is_hub_name(name: str) -> bool:
    try:
        validate_repo_id(name)
    except ValueError:
        return False
    return not Path(name).exists()


def at_hand(name: str) -> Path | None:
    """The folder `name`, or the cache's folder for the Hub name, whatever it holds so far."""
    if not is_hub_name(name):
        return Path(name) if name and Path(name).is_dir() else None
    repository = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    main = repository / "refs" / "main"
    commit = main.read_text(encoding="utf-8").strip() if main.is_file() else ""
    return folder if commit and (folder := repository / "snapshots" / commit).is_dir() else None


def file_at_hand(name: str, file: str) -> Path | None:
    folder = at_hand(name)
    return folder / file if folder and (folder / file).is_file() else None


def fetch(name: str, *choices: str) -> list[Path]:
    """The first of the files `choices` that the model has, if any. An index stands for the shards that it names."""
    found = next(filter(None, (file_at_hand(name, choice) for choice in choices)), None)
    if is_hub_name(name) and not (found and all(file.is_file() for file in _shards(found))):
        found = _download_first(name, choices)
    if found is None:
        return []
    if lacking := [file.name for file in _shards(found) if not file.is_file()]:
        raise TuneforkError(f"{name} lacks {lacking[0]!r}, which its {found.name} names", "Download or save it again.")
    return _shards(found)


def fetch_optional(name: str, file: str) -> Path | None:
    """One of `_OPTIONAL_FILES`. If another program filled the cache, the Hub may be asked, once."""
    if is_hub_name(name) and not file_at_hand(name, file) and not _is_known_to_lack(name, file):
        if at_hand(name) is None:
            fetch_small_files(name)
            return file_at_hand(name, file)
        try:
            listed = _listing(name, SECONDS_TO_ANSWER_IF_CACHED)
        except TuneforkError:
            warn(f"the Hub did not say whether {name} has a {file}; the cache has none, so none is used")
            return None
        try:
            if file in listed:
                _download_small_files(name, listed)
        except TuneforkError as error:  # a shared cache may be read-only
            warn(f"the {file} of {name} could not be added to the cache, so none is used. {error.details[0]}")
        _note_lacking(name, listed)
    return file_at_hand(name, file)


def fetch_small_files(name: str) -> Collection[str]:
    """Download everything that describes the model and its tokenizer. Gives the names of all its files."""
    listed = _listing(name, SECONDS_TO_ANSWER)
    _download_small_files(name, listed)
    _note_lacking(name, listed)
    return listed


def _download_first(name: str, choices: Sequence[str]) -> Path | None:
    listed = fetch_small_files(name)
    if (chosen := next((choice for choice in choices if choice in listed), None)) is None:
        return None
    found = _download(name, chosen)
    for shard in (str(PurePosixPath(chosen).with_name(file.name)) for file in _shards(found)):
        if shard in listed:
            _download(name, shard)
    return found


def _download_small_files(name: str, listed: Collection[str]) -> None:
    def turn(file: str) -> tuple[bool, ...]:
        """A file that alone makes something load comes after those that adjust it, in case this is cut short."""
        adjusts = any(word in file for word in ("_config", "tokens", "template"))
        return file == MODULES_FILE, not adjusts, file != "tokenizer.json"

    for file in sorted(filter(_SMALL_FILE.fullmatch, listed), key=turn):
        _download(name, file)


def _shards(file: Path) -> list[Path]:
    if not file.name.endswith(".index.json"):
        return [file]
    shards = sorted(set(json.loads(file.read_text(encoding="utf-8"))["weight_map"].values()))
    if outside := [shard for shard in shards if Path(shard).name != shard]:
        raise TuneforkError(f"{file} names {outside[0]!r}, which is not beside it", "Download or save it again.")
    return [file.with_name(shard) for shard in shards]


def _commit(name: str) -> str | None:
    return folder.name if (folder := at_hand(name)) else None


def _download(name: str, file: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(name, file, revision=_commit(name)))
    except Exception as error:
        raise _not_given(name, error) from error


def _listing(name: str, seconds: float) -> frozenset[str]:
    """One request, never repeated. It has its own thread, since no timeout covers the look-up of a host."""
    answers: queue.SimpleQueue[frozenset[str] | Exception] = queue.SimpleQueue()

    def ask() -> None:
        try:
            about = huggingface_hub.HfApi().model_info(name, revision=_commit(name), timeout=2 * seconds)
            answers.put(frozenset(file.rfilename for file in about.siblings or ()))
        except Exception as error:
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer = answers.get(timeout=seconds)
    except queue.Empty:
        answer = TimeoutError(f"no answer in {seconds:g} seconds")
    if isinstance(answer, Exception):
        raise _not_given(name, answer) from answer
    return answer


def _not_given(name: str, error: Exception) -> TuneforkError:
    cause = reason(error)
    advice = "Run this once with a network, or name a folder that holds the model."
    if isinstance(error, errors.OfflineModeIsEnabled) or constants.HF_HUB_OFFLINE:
        cause = "HF_HUB_OFFLINE is set, so the Hub was not asked."
    elif isinstance(error, errors.RevisionNotFoundError):
        cause, advice = "The Hub no longer has the version that is cached.", f"Run `hf download {name}`."
    elif isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        cause = f"The Hub has no such model, or does not give it to you (HTTP {error.response.status_code})."
        advice = "Check the name. A private or gated model needs `hf auth login`."
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
        cause, advice = f"The cache cannot be written: {cause}.", "Make room, or set HF_HOME to another folder."
    else:
        cause = f"The Hub cannot be reached: {cause.rstrip('.')}."
    cached = "the cache holds only part of it" if at_hand(name) else "it is not in the cache"
    return TuneforkError(f"cannot load {name!r}: there is no such folder, and {cached}", cause, advice)


def _is_known_to_lack(name: str, file: str) -> bool:
    if huggingface_hub.try_to_load_from_cache(name, file) is not None:
        return True
    with suppress(Exception):  # `hf download` keeps the list of files, in recent versions
        return file not in {entry.path for entry in huggingface_hub.get_cached_repo_tree(name)}
    return False


def _note_lacking(name: str, listed: Collection[str]) -> None:
    """With the empty files by which the cache itself remembers that."""
    if (folder := at_hand(name)) is None:
        return
    marks = folder.parents[1] / ".no_exist" / folder.name
    with suppress(OSError):  # a shared cache may be read-only
        for file in _OPTIONAL_FILES.difference(listed):
            marks.mkdir(parents=True, exist_ok=True)
            (marks / file).touch()
