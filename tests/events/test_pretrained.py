import pytest
import torch
import torch.nn.functional as F

from tests import tiny
from tests.events.samples import encoder
from tunefork.events.documents import Document, split
from tunefork.events.pretrained import Splitter, WordStates, layers_to_read, most_words
from tunefork.models.loading import load

ROWS = [((2,), (7, 8), (9,), (3,)), ((2,), (10,), (11, 12, 13), (14,), (3,))]


@pytest.mark.parametrize("family", ["bert", "distilbert", "mpnet", "electra", "albert"])
def test_a_words_state_is_the_mean_over_its_tokens_and_the_layers(family):
    model, _ = encoder(family, num_hidden_layers=3)
    expected = []
    for row in ROWS:
        hidden = model(torch.tensor([sum(row, ())]), output_hidden_states=True).hidden_states
        tokens = (F.layer_norm(hidden[1][0], (32,)) + F.layer_norm(hidden[2][0], (32,))) / 2
        expected += [word.mean(0) for word in tokens.split([len(word) for word in row])]
    before, states = list(model.state_dict()), WordStates(model, [1, 2], tiny.CPU)
    torch.testing.assert_close(states(ROWS), torch.stack(expected), atol=1e-4, rtol=1e-4)
    assert list(model.state_dict()) == before

    states.remember(ROWS[::-1])
    states.body = None  # it must not run again
    torch.testing.assert_close(states(ROWS), torch.stack(expected), atol=3e-3, rtol=0)


def test_the_middle_layers_are_read_unless_the_encoder_trains():
    assert [layers_to_read(depth, trains=False) for depth in (12, 6, 1)] == [[4, 5, 6, 7, 8, 9], [2, 3, 4, 5], [1]]
    assert layers_to_read(12, trains=True) == [12]


def test_a_sentence_longer_than_the_encoder_is_cut_and_loses_no_word():
    tokenizer = tiny.byte_tokenizer()
    model = tiny.causal("gpt2", len(tokenizer), max_position_embeddings=24).base_model
    loaded = load(model, "encoder", tiny.CPU.device, tokenizer)
    sentences = split(Document("a", "phosphorylation " * 50), most_words(loaded))
    rows = [Splitter(loaded).pieces(sentence) for sentence in sentences]
    assert sum(len(row) - 2 for row in rows) == 50
    assert all(all(row) and sum(map(len, row)) <= 24 for row in rows)
