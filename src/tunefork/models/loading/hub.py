"""The files of a model, from a folder, from the Hugging Face cache, or else from the Hub.

What is cached is used without asking the Hub, so no state of the network can delay it. Files that are missing come
from the commit that is cached, so that the parts of a model always belong together. A Hub name may end in
`@REVISION`, a branch, a tag or a commit.
"""

import errno
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
import transformers
from huggingface_hub import constants, errors
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from tunefork.runtime.commits import commits
from tunefork.runtime.device_errors import reason
from tunefork.runtime.errors import TuneforkError
from tunefork.runtime.progress import warn

SECONDS_TO_ANSWER_IF_CACHED = 2.0  # about a file that the model can do without
SECONDS_BETWEEN_TRIES = (1, 2, 4)
CONFIG_FILE, ADAPTER_CONFIG, TOKENIZER_CONFIG = "config.json", "adapter_config.json", "tokenizer_config.json"
MODULES_FILE, GENERATION_FILE = "modules.json", "generation_config.json"
BASE_CHECKSUM_FILE = "base_checksum.txt"  # beside adapters; PEFT would warn of an unknown key in their config

# Some mirrors cannot list a model's files, so each is asked for by name. A file that alone makes something load comes
# after those that adjust it, in case the download is cut short.
_CONFIGS = (BASE_CHECKSUM_FILE, ADAPTER_CONFIG, CONFIG_FILE, GENERATION_FILE, MODULES_FILE, TOKENIZER_CONFIG)
_TOKENIZER_FILES = ("special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "tokenizer.json")
_REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")


def split(name: str) -> tuple[str, str | None]:
    """The repository of a Hub name, and its revision if it names one."""
    repository, at, revision = name.partition("@")
    return repository, revision if at else None


def is_hub_name(name: str) -> bool:
    """A path that exists is none, even with an @ in it. Nor is such a path with a revision after it."""
    repository, revision = split(name)
    try:
        validate_repo_id(repository)
    except ValueError:
        return False
    is_valid = revision is None or _REVISION.fullmatch(revision) is not None
    return is_valid and not Path(name).exists() and not Path(repository).exists()


def repository_and_commit(name: str) -> tuple[str, str | None]:
    """What loads the same files again, as PEFT records a base model. A folder has no commit."""
    return (split(name)[0], _commit(name)) if is_hub_name(name) else (name, None)


def at_hand(name: str) -> Path | None:
    """The folder `name`, or the cache's folder for the Hub name, whatever it holds so far."""
    if not is_hub_name(name):
        return Path(name) if name and Path(name).is_dir() else None
    with suppress(errors.LocalEntryNotFoundError):
        repository, revision = split(name)[0], commits().get(name) or split(name)[1]
        folder = Path(
            huggingface_hub.snapshot_download(repository, revision=revision, local_files_only=True, allow_patterns=[])
        )
        commits()[name] = folder.name
        return folder
    return None


def file_at_hand(name: str, file: str) -> Path | None:
    folder = at_hand(name)
    return folder / file if folder and (folder / file).is_file() else None


def fetch(name: str, *choices: str) -> list[Path]:
    """The first of the files `choices` that the model has, if any. An index stands for the shards that it names."""
    found = next(filter(None, (file_at_hand(name, choice) for choice in choices)), None)
    if is_hub_name(name) and not (found and all(file.is_file() for file in _shards(found))):
        _download_configs(name)
        chosen = next((choice for choice in choices if download(name, choice)), None)
        if at_hand(name) is None:
            what = "model or revision" if "@" in name else "model"
            raise _cannot_load(name, f"The Hub has no such {what}, or none with a {choices[0]}.", "Check the name.")
        if chosen and (found := file_at_hand(name, chosen)):
            for shard in _shards(found):
                download(name, str(PurePosixPath(chosen).with_name(shard.name)))
    if found is None:
        return []
    if lacking := [file.name for file in _shards(found) if not file.is_file()]:
        raise TuneforkError(f"{name} lacks {lacking[0]!r}, which its {found.name} names", "Download or save it again.")
    return _shards(found)


def fetch_optional(name: str, file: str, *, must_know: bool = False) -> Path | None:
    """The path of `file`, one of `_CONFIGS`, if the model has it. The Hub is asked only if the cache cannot tell.

    If the Hub cannot tell either, the model is taken to have none, unless the caller `must_know`.
    """
    if is_hub_name(name) and not _is_settled(name, file):
        is_cached = at_hand(name) is not None
        try:
            _download_configs(name, SECONDS_TO_ANSWER_IF_CACHED if is_cached else None)
        except TuneforkError as error:
            if not is_cached:
                raise
            if must_know:
                raise TuneforkError(
                    f"the cache does not say whether {name} has a {file}, which would change its results",
                    error.details[0],
                    f"Run this once with a network. To use the cached files alone, name their folder: {at_hand(name)}",
                ) from error
            warn(f"the cache does not say whether {name} has a {file}, so none is used. {error.details[0]}")
    return file_at_hand(name, file)


def download_tokenizer(name: str, folder: str = "") -> None:
    """Download the files of the tokenizer that a Hub model has at its top, or in `folder`."""
    _download_configs(name)
    for file in _TOKENIZER_FILES:
        download(name, str(PurePosixPath(folder, file)))
    # Only the tokenizer's class knows the names of its other files. If it cannot load, that shows when it is used.
    with suppress(Exception):
        load = transformers.AutoTokenizer.from_pretrained
        _with_retries(load, split(name)[0], revision=_revision(name), subfolder=folder, trust_remote_code=False)


def download(name: str, file: str) -> bool:
    """Put a file of a Hub model into the cache, and say whether there is one. A busy Hub is asked again."""
    try:
        _with_retries(huggingface_hub.hf_hub_download, split(name)[0], file, revision=_revision(name))
    except Exception as error:
        cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
        is_bare_404 = type(cause) is errors.HfHubHTTPError and cause.response.status_code == 404  # as mirrors answer
        if is_bare_404 or isinstance(cause, errors.RemoteEntryNotFoundError):
            return False
        raise _cannot_load(name, *_explain(name, cause)) from error
    return True


def _with_retries(request: Callable[..., object], *args: Any, **options: Any) -> object:
    """Repeat a request after HTTP 5xx. `huggingface_hub` does that for a file's metadata, but not for its content."""
    for seconds in SECONDS_BETWEEN_TRIES:
        try:
            return request(*args, **options)
        except OSError as error:
            answers = [one.response for one in (error, error.__cause__) if isinstance(one, errors.HfHubHTTPError)]
            if isinstance(error, errors.LocalEntryNotFoundError) or not any(one.status_code >= 500 for one in answers):
                raise
        time.sleep(seconds)
    return request(*args, **options)


def _download_configs(name: str, seconds: float | None = None) -> None:
    """Download those of `_CONFIGS` that the model has. It fails at once where the Hub cannot be reached at all."""
    url = huggingface_hub.hf_hub_url(split(name)[0], CONFIG_FILE, revision=_revision(name))
    try:
        with suppress(errors.HfHubHTTPError):  # any answer will do
            huggingface_hub.get_hf_file_metadata(url, timeout=seconds or constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:
        raise _cannot_load(name, *_explain(name, error)) from error
    for lacking in [file for file in _CONFIGS if not _is_settled(name, file) and not download(name, file)]:
        with suppress(OSError):  # a shared cache may be read-only
            _note_of_lack(name, lacking).touch()


def _is_settled(name: str, file: str) -> bool:
    """Whether the cache holds the file, or it is known that the model has none."""
    repository, revision = split(name)[0], _revision(name)
    if huggingface_hub.try_to_load_from_cache(repository, file, revision=revision) is not None:
        return True
    with suppress(errors.CachedRepoTreeNotFoundError):  # `hf download` keeps the list of files
        return file not in {entry.path for entry in huggingface_hub.get_cached_repo_tree(repository, revision=revision)}
    with suppress(OSError):
        return _note_of_lack(name, file).exists()
    return False


def _note_of_lack(name: str, file: str) -> Path:
    """Our own note that the cached commit lacks `file`. The cache cannot learn that from a mirror's bare 404."""
    if (commit := _commit(name)) is None:
        raise FileNotFoundError(name)
    place = "tunefork", split(name)[0], commit
    return huggingface_hub.cached_assets_path(*place, assets_dir=constants.HF_ASSETS_CACHE) / file


def _shards(file: Path) -> list[Path]:
    if not file.name.endswith(".index.json"):
        return [file]
    shards = sorted(set(json.loads(file.read_text(encoding="utf-8"))["weight_map"].values()))
    if outside := [shard for shard in shards if Path(shard).name != shard]:
        raise TuneforkError(f"{file} names {outside[0]!r}, which is not beside it", "Download or save it again.")
    return [file.with_name(shard) for shard in shards]


def _commit(name: str) -> str | None:
    return folder.name if (folder := at_hand(name)) else None


def _revision(name: str) -> str | None:
    """What to ask the Hub for: the commit that is cached, or that the run began with, or else what the name says."""
    return _commit(name) or commits().get(name) or split(name)[1]


def download_command(name: str) -> str:
    repository, revision = split(name)
    return f"hf download {repository}" + (f" --revision {revision}" if revision else "")


def _explain(name: str, error: BaseException) -> tuple[str, str]:
    """The cause of a failed request, and what to do about it."""
    advice = "Run this once with a network, or name a folder that holds the model."
    page = f"{constants.ENDPOINT}/{split(name)[0]}"
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set, so the Hub was not asked.", advice
    if isinstance(error, errors.GatedRepoError):
        return "The model is gated.", f"Ask for access at {page}, and log in with `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        if at_hand(name) is None:
            return f"The Hub has no revision {_revision(name)!r} of it.", f"See its branches and commits at {page}."
        return "The Hub no longer has the version that is cached.", f"Run `{download_command(name)}`."
    if isinstance(error, errors.RepositoryNotFoundError):
        return "The Hub has no such model.", "Check the name. A private model needs `hf auth login`."
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        advice = "Check the name, and the rights of your token." if status in (401, 403) else "Try again later."
        return f"The Hub answered with HTTP {status}. {error.server_message or ''}".strip(), advice
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
        return f"The cache cannot be written: {reason(error)}.", "Make room, or set HF_HOME to another folder."
    return f"The Hub cannot be reached: {reason(error).rstrip('.')}.", advice


def _cannot_load(name: str, cause: str, advice: str) -> TuneforkError:
    cached = "the cache holds only part of it" if at_hand(name) else "it is not in the cache"
    if name in commits() and not at_hand(name):
        cached = f"the commit that the run began with, {commits()[name]}, is not in the cache"
    return TuneforkError(f"cannot load {name!r}: there is no such folder, and {cached}", cause, advice)
