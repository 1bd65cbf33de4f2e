"""What `tests.processes` imports once for all its processes."""

import gc
import importlib
import pkgutil

import torch

import tunefork

for name in ("peft", "pytest", "tests.tiny", "torch._dynamo"):
    importlib.import_module(name)
for family in ("bert", "distilbert", "gpt2"):
    importlib.import_module(f"transformers.models.{family}.modeling_{family}")
for module in pkgutil.walk_packages(tunefork.__path__, "tunefork."):
    if not module.name.startswith(("tunefork.__main__", "tunefork.data.tfrecord", "tunefork.diagnosis")):
        importlib.import_module(module.name)
torch.set_num_threads(1)
gc.freeze()
