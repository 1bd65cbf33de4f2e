"""What `tests.processes` imports once for all its processes."""

import peft  # noqa: F401
import torch

from tests import tiny  # noqa: F401

torch.set_num_threads(1)
