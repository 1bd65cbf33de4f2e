"""Small models of awkward forms, each with example inputs."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.drop = nn.Dropout(0.5)

    def forward(self, x):
        return x + self.down(F.relu(self.up(self.drop(x))))


class Stack(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(blocks), nn.Linear(8, 3)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = nn.Sequential(nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 4))
        self.extra, self.out, self.spare = nn.Linear(8, 4), nn.Linear(12, 2), nn.Linear(5, 5)

    def forward(self, left, right):
        a, side = self.tower(left), self.extra(right)
        b = self.tower(right)
        return {"logits": self.out(torch.cat([a, b, side], dim=1)), "distance": (a - b).abs().sum(1)}


class Loop(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm = nn.Embedding(20, 6), nn.LSTM(6, 5, batch_first=True, bidirectional=True)
        self.cell, self.out = nn.GRUCell(10, 7), nn.Linear(7, 20)

    def forward(self, ids):
        packed = nn.utils.rnn.pack_padded_sequence(self.table(ids), [ids.shape[1]] * len(ids), batch_first=True)
        read, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        state, logits = None, torch.zeros(*ids.shape, 20)
        for at in range(ids.shape[1]):
            state = self.cell(read[:, at], state)
            logits[:, at] = self.out(state)
        return logits


class ConvBlock(nn.Module):
    def __init__(self, given, made):
        super().__init__()
        stride = made // given
        self.conv1, self.bn1 = nn.Conv2d(given, made, 3, stride, 1), nn.BatchNorm2d(made)
        self.conv2, self.bn2 = nn.Conv2d(made, made, 3, 1, 1), nn.BatchNorm2d(made)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = nn.Conv2d(given, made, 1, stride) if stride > 1 else None

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x if self.shortcut is None else self.shortcut(x)
        return self.relu(out)


def resnet():
    blocks = [ConvBlock(4, 4), ConvBlock(4, 4), ConvBlock(4, 8)]
    return nn.Sequential(nn.Conv2d(3, 4, 3), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(nn.Conv2d(n, 2 * n, 2, 2) for n in (2, 4, 8))
        self.up = nn.ModuleList(nn.ConvTranspose2d(*sizes, 2, 2) for sizes in ((16, 8), (16, 4), (8, 2)))

    def forward(self, image):
        skips = [image]
        for layer in self.down:
            skips.append(layer(skips[-1]))
        x = skips.pop()
        for layer in self.up:
            x = torch.cat([layer(x), skips.pop()], dim=1)
        return x


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.position = nn.Parameter(torch.zeros(8))
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(6))
        self.tasks = nn.ModuleDict({f"task_{n}": nn.Linear(8, n + 1) for n in range(9)})

    def forward(self, x):
        x = x + self.position
        mixed = torch.stack([expert(x) for expert in self.experts]).mean(0)
        return [head(mixed) for head in self.tasks.values()]


ZOO = {
    "equal": lambda: (Stack([Block(8, 16) for _ in range(5)]), torch.ones(2, 8)),
    "unequal": lambda: (Stack([Block(8, inner) for inner in (16, 24, 32)]), torch.ones(2, 8)),
    "shared": lambda: (Stack([Block(8, 16)] * 4), torch.ones(2, 8)),
    "siamese": lambda: (Siamese(), (torch.ones(2, 8), torch.ones(2, 8))),
    "loop": lambda: (Loop(), torch.ones(2, 9, dtype=torch.int64)),
    "resnet": lambda: (resnet(), torch.ones(1, 3, 10, 10)),
    "unet": lambda: (UNet(), torch.ones(1, 2, 16, 16)),
    "heads": lambda: (Heads(), torch.ones(2, 8)),
    "transformer": lambda: (
        nn.Transformer(8, 2, 3, 3, 16, batch_first=True),
        (torch.ones(1, 5, 8), torch.ones(1, 4, 8)),
    ),
    "broken": lambda: (Stack([Block(8, 16), Block(8, 16), Block(9, 16), Block(8, 16)]), torch.ones(2, 8)),
    "no inputs": lambda: (resnet(), None),
    "one layer": lambda: (nn.Linear(8, 3), torch.ones(2, 8)),
}
