"""Brings the record of an earlier release up to today's format. No other code knows the earlier formats."""

import json
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors

from tunefork.data.checksums import checksum, file_checksum
from tunefork.data.label_sets import NO_SEPARATOR
from tunefork.models.loading.untrained import is_bare_config
from tunefork.runs.files import CHECKPOINT_FILE, CONFIG_FILE, MODEL_FILES, RECORD_FILE, TRAINING_FILES, OwnedFiles
from tunefork.runs.settings import FILES, IN_MEMORY, MODELS, remember, stored_path
from tunefork.runtime.errors import check_format_version
from tunefork.runtime.user_code import names_a_function

Record = dict[str, Any]
NewFiles = dict[str, str]  # text by name, to be written with the record

FORMAT_VERSION = 2


def migrate(record: Record, folder: Path) -> NewFiles:
    """Change `record` in place, a version at a time. Nothing is written, so that a refused call changes nothing."""
    new_files: NewFiles = {}
    while step := _STEPS.get(record["format_version"]):
        new_files |= step(record, folder)
        record["format_version"] += 1
    check_format_version(folder / RECORD_FILE, record["format_version"], FORMAT_VERSION)
    return new_files


def layout_of(record: Record) -> dict[str, Any]:
    """The form of the prompts of `augment`, from a record of any version. Version 1 had only one."""
    return record.get("layout") or {"header": "", "item": "{label}: {text}", "shown": 1}


def _from_1(record: Record, folder: Path) -> NewFiles:
    """Version 1 had absolute paths, null for a default, rows in the record, and no list of files."""
    settings, config = record["settings"], None
    with suppress(OSError, ValueError):  # users may edit or remove it
        config = tomllib.loads((folder / CONFIG_FILE).read_text(encoding="utf-8"))
    digests = {name: settings.pop(name) for name in ("data", "eval") if name in settings}
    if "result" not in record:
        _fill_in_defaults(record["command"], settings)
    record["settings"] = settings = (config or {}) | settings
    for name in MODELS + FILES:
        if (value := settings.get(name)) is None:
            continue
        if config is not None and name not in config:
            settings[name] = IN_MEMORY + Path(value).name
        elif (path := Path(value)).is_absolute():
            settings[name] = stored_path(path, folder)
            # A user's own judge was known by its whole path, outside the folder.
            if names_a_function(value) and path == path.resolve() and not path.is_relative_to(folder.resolve()):
                remember(path)
    is_judge = folder.name == "judge" and (folder.parent / RECORD_FILE).exists() and "data" not in settings
    record |= {"stage_of": "augment" if is_judge else None, "given": [], "checksums": digests}
    record["files"] = _files_of_1(record, folder)
    record["measures_on_any_row"] = (folder / CHECKPOINT_FILE).exists()
    if record["command"] == "tune reward" and "result" in record:
        record["result"] |= dict.fromkeys(["gain", "interval", "verdict", "held_out"])
    if record["command"] in ("tune classifier", "augment"):
        settings["label_separator"] = NO_SEPARATOR  # a list of labels was one label
    if record["command"] == "tune classifier":
        _classifier_of_1(record)
    return _work_folder_of_1(record, folder) if record["command"] == "augment" else {}


def _fill_in_defaults(command: str, settings: dict[str, Any]) -> None:
    """The defaults of that release, for a run that goes on training. Those that follow from the rows stay null."""
    epochs = {"tune causal": 3.0, "tune mlm": 3.0, "tune classifier": 2.0, "tune contrastive": 1.0}.get(command)
    if epochs and settings["steps"] is None:
        settings["epochs"] = settings["epochs"] or epochs
    if not settings.get("from_scratch") and not is_bare_config(settings["model"]):
        settings["lr"] = settings["lr"] or (5e-4 if settings["lora"] else 5e-5)


def _classifier_of_1(record: Record) -> None:
    """Its result had fewer figures."""
    if result := record.get("result"):
        result |= {"interval": None, "calibration_error": None, "synthetic_rows": 0, "helped_by": []}


def _files_of_1(record: Record, folder: Path) -> dict[str, str | None]:
    """A finished model is taken as it is now, as far as it can be told to be whole."""
    stages = {"augment": ["warm-up/"], "tune events": ["reinforcement/"]}.get(record["command"], [])
    files = dict.fromkeys([CONFIG_FILE, *(stage + name for stage in ["", *stages] for name in TRAINING_FILES)])
    model = OwnedFiles(folder, {}, lambda: None).matching(MODEL_FILES)
    if "result" not in record:
        tensors = _tensors_in(folder / CHECKPOINT_FILE)
        was_saving = tensors and all(name.startswith("weight/") for name in tensors)  # as after the last step
        return files | dict.fromkeys(model if was_saving else [])
    if record["command"] == "tune events":
        model.append("events.safetensors")
    if any(name.startswith("adapter_") for name in model):
        model += ["adapter_config.json", "adapter_model.safetensors", "tokenizer_config.json"]
    elif record["settings"]["model"] not in ("gru", "lstm") and "model.safetensors.index.json" not in model:
        model += ["config.json", "model.safetensors", "tokenizer_config.json"]
    return files | {name: _checksum_if_whole(folder / name) for name in model}


def _work_folder_of_1(record: Record, folder: Path) -> NewFiles:
    """The rows that `augment` shows move to files of their own, and its prompt becomes a layout."""

    def shown(rows: list[dict[str, Any]]) -> str:
        return json.dumps([row | {"source": checksum([row["source"].encode()])} for row in rows], ensure_ascii=False)

    record["layout"] = layout_of(record)
    new_files, draws = {}, record.setdefault("draws", [])
    if "result" in record:
        new_files["tuning.preview.json"] = shown(record["result"].pop("samples"))
        record["files"] |= dict.fromkeys(["report.html", f"draw-{len(draws) + 1}.json"])
    for number, draw in enumerate(draws, 1):
        draw["checksum"] = _checksum_if_whole(folder / draw.pop("out"))
        record["files"][f"draw-{number}.json"] = _checksum_if_whole(folder / f"draw-{number}.json")
        new_files[f"draw-{number}.preview.json"] = shown(draw["result"].pop("preview"))
    return new_files


def _checksum_if_whole(file: Path) -> str:
    """No file matches the empty checksum of one that is missing or cut short."""
    return file_checksum([file]) if file.is_file() and (file.suffix != ".safetensors" or _tensors_in(file)) else ""


def _tensors_in(file: Path) -> list[str]:
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(file, "np") as opened:
        return opened.keys()
    return []


_STEPS: dict[int, Callable[[Record, Path], NewFiles]] = {1: _from_1}
