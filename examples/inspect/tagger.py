"""A tagger with a mistake in it: the LSTM is bidirectional, so the last layer should take 128 values."""

from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5000, 32)
        self.lstm = nn.LSTM(32, 64, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(64, 9)

    def forward(self, ids):
        states, _ = self.lstm(self.words(ids))
        return self.tags(states)
