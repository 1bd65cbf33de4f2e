"""Training scripts as users write them. In a faulty one, the comment `# here` marks the line to be named."""

import textwrap

import tunefork

START = """
import copy
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from tests import tiny

def mlp(inputs=4, outputs=3):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))

torch.manual_seed(0)
x, y, ids = torch.randn(6, 4), torch.randint(3, (6,)), torch.randint(5, 20, (2, 7))
"""


def loop(body, setup="model = mlp()", trained="model.parameters()"):
    """A script whose `body` makes `loss`, inside the usual loop."""
    return "\n".join(
        [
            textwrap.dedent(setup),
            f"optimizer = torch.optim.Adam({trained}, lr=0.01)",
            "for step in range(5):",
            textwrap.indent(textwrap.dedent(body), "    "),
            "    optimizer.zero_grad()",
            "    loss.backward()",
            "    optimizer.step()",
        ]
    )


def write(folder, code):
    path = folder / "train.py"
    path.write_text(START + textwrap.dedent(code) + "\n", encoding="utf-8")
    return path


def trace(folder, code, **options):
    return tunefork.trace(write(folder, code), **options)


def marked_line(path):
    (number,) = [n for n, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1) if "# here" in line]
    return number
