"""An archive of stored samples, and what replaying them needs. `make_samples` writes one, the tests read all."""

import io
import json
import re
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch

HERE = Path(__file__).parent
ROOT = "<ROOT>"  # stands for the folder into which the archive is unpacked
INPUTS = "inputs"  # the rows and base models that all samples share
_HOLD_PATHS = (".json", ".toml")
_UNSTEADY = ("seconds_per_step", "out", "report", "work_dir")
_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')


def pack(root, archive):
    """Without owners, times or a trace of where `root` is."""

    def placeholder(found):
        path = Path(json.loads(found[0]))
        return json.dumps(f"{ROOT}/{path.relative_to(root).as_posix()}") if path.is_relative_to(root) else found[0]

    with tarfile.open(archive, "x:xz", preset=9) as tar:
        for file in sorted((file for file in root.rglob("*") if file.is_file()), key=lambda file: (file.name, file)):
            content = file.read_bytes()
            if file.suffix in _HOLD_PATHS:
                content = _STRING.sub(placeholder, content.decode()).encode()
            assert root.name.encode() not in content, f"{file} still names the folder that it was made in"
            member = tarfile.TarInfo(file.relative_to(root).as_posix())
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def read(archive):
    with tarfile.open(archive) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def unpack(files, sample, root):
    """Write one sample and the inputs under `root`, with their stored paths leading there."""

    def path(found):
        return json.dumps(str(root / found[1]), ensure_ascii=False)

    for name, content in files.items():
        if name.split("/")[0] in (sample, INPUTS):
            file = root / name
            file.parent.mkdir(parents=True, exist_ok=True)
            if file.suffix in _HOLD_PATHS:
                content = re.sub(f'"{ROOT}/([^"]*)"', path, content.decode()).encode()
            file.write_bytes(content)


def without_dropout():
    """PyTorch draws other masks from the same seed on other processors, so no recorded result may depend on them."""
    train = torch.nn.Module.train
    return mock.patch.object(torch.nn.Module, "train", lambda module, mode=True: train(module, False))


def outcome(line, printed):
    """What a command line gave: its JSON without timings and paths, and the rows that it wrote."""
    result = {key: value for key, value in printed.items() if key not in _UNSTEADY}
    (result.get("judge") or {}).pop("folder", None)
    out = Path(printed.get("out") or line.partition("--out ")[2].split()[0])
    if out.suffix == ".npy":
        rows = np.load(out).tolist()
    elif out.is_dir():
        rows = [file.read_text(encoding="utf-8") for file in sorted(out.glob("*.a2"))]
    else:
        rows = [json.loads(row) for row in out.read_text(encoding="utf-8").splitlines()]
    return {"command": line, "result": result, "rows": rows}
