"""The files that a run has written in its folder, and the folder's lock. A run replaces and deletes no other files."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import filelock

from tunefork.data.checksums import file_checksum
from tunefork.runtime.atomic import atomic_files, remove, remove_leftovers
from tunefork.runtime.errors import TuneforkError, listing

RECORD_FILE, CONFIG_FILE, METRICS_FILE = "tunefork.json", "config.toml", "metrics.jsonl"
CHECKPOINT_FILE, BEST_FILE = "checkpoint.safetensors", "best.safetensors"
TRAINING_FILES = (METRICS_FILE, CHECKPOINT_FILE, BEST_FILE)  # in the run's folder, and in that of each stage
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
)
# Saving a model would replace these, or leave a folder in which two models are mixed.
MODEL_FILES = (
    *("config.json", "generation_config.json", "model.safetensors*", "model-*.safetensors", "pytorch_model*.bin*"),
    *("adapter_*.json", "adapter_model.*", "base_checksum.txt", "events.safetensors", *TOKENIZER_FILES),
    *("off_topic.safetensors", "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    *("[0-9]_*/config.json", "[0-9]_*/model.safetensors"),
)
LOCK_FILE = ".tunefork.lock"


@dataclass(frozen=True)
class OwnedFiles:
    """A view of the list of files in a run's record. A file is on the list before it is on the disk.

    Of several processes, only the first uses it.
    """

    folder: Path
    # By name within the folder. A file that is being replaced has two checksums, with a space between them. A file
    # that keeps changing, such as a log, has None.
    checksums: dict[str, str | None]
    save_record: Callable[[], None]

    def matching(self, patterns: Iterable[str]) -> list[str]:
        """The names in the folder that fit these glob patterns, whoever wrote them."""
        return sorted({file.relative_to(self.folder).as_posix() for one in patterns for file in self.folder.glob(one)})

    def owns(self, name: str) -> bool:
        """Whether the file is there, and is what the run wrote."""
        file = self.folder / name
        if name not in self.checksums or not file.is_file():
            return False
        accepted = self.checksums[name]
        return not file.is_symlink() if accepted is None else file_checksum([file]) in accepted.split()

    def refuse_others(self, names: Iterable[str]) -> None:
        """Refuse to go on if any of `names` is taken by something that the run did not write."""
        if taken := [name for name in names if os.path.lexists(self.folder / name) and not self.owns(name)]:
            raise TuneforkError(
                f"{self.folder} holds files that a run would overwrite: {listing(taken)}",
                "No run in this folder wrote them, or they have changed since.",
                "Move them away, or name another folder.",
            )

    def check_whole(self) -> None:
        """Refuse to go on if a finished file is missing or has changed."""
        for name, accepted in self.checksums.items():
            if accepted is not None and not self.owns(name):
                file = self.folder / name
                raise TuneforkError(
                    f"{file} {'is damaged, or has been changed' if file.exists() else 'is missing'}",
                    f"It is part of the finished run in {self.folder}.",
                    "Restore it, or name another folder to run again.",
                )

    def claim(self, *names: str) -> None:
        """Take free names, or the run's own, for files that keep changing."""
        self.refuse_others(names)
        self.checksums.update(dict.fromkeys(names))
        self.save_record()

    @contextmanager
    def writing(self, last: Collection[str] = ()) -> Iterator[Path]:
        """Yield an empty folder, whose files then move into the run's. Those named in `last` move after the others."""
        with atomic_files(self.folder, last=last) as partial:
            yield partial
            files = filter(Path.is_file, partial.rglob("*"))
            new = {file.relative_to(partial).as_posix(): file_checksum([file]) for file in sorted(files)}
            self.refuse_others(new)
            self.checksums.update({name: f"{self.checksums.get(name) or ''} {new[name]}".strip() for name in new})
            self.save_record()
        self.checksums.update(new)
        self.save_record()

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of `names` that are what the run wrote, and take them all off the list."""
        listed = [name for name in names if name in self.checksums]
        # The record may be a stranger's, and name files anywhere.
        inside = [name for name in listed if (self.folder / name).resolve().is_relative_to(self.folder.resolve())]
        for folder in {(self.folder / name).parent for name in inside}:
            remove_leftovers(folder)
        for name in filter(self.owns, inside):
            remove(self.folder / name)
        for name in listed:
            del self.checksums[name]
        if listed:
            self.save_record()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock of the folder `path`, or of the existing file `path`. It is refused if another run holds it.

    The system frees the lock of a process that is killed. A folder that is made for the lock goes again if it stays
    empty. Of several processes, only the first takes the lock.
    """
    file = path.with_name(f"{path.name}.lock") if path.is_file() else path / LOCK_FILE
    made = list(takewhile(lambda folder: not folder.exists(), file.absolute().parents))
    lock = filelock.FileLock(file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        advice = "Wait for it to end, or give this run another place to write to."
        raise TuneforkError(f"another run is using {path}", advice) from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held, so that it cannot be the next run's; Windows removes it on release
            file.unlink()
        lock.release()
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
