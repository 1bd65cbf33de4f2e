import pytest
import torch
import torch.nn.functional as F

from tests import tiny
from tests.events.samples import encoder
from tunefork.events.design import basic_design, full_design
from tunefork.events.documents import Document, split
from tunefork.events.pretrained import Splitter, WordStates, most_words
from tunefork.models.loading import load

ROWS = [((2,), (7, 8), (9,), (3,)), ((2,), (10,), (11, 12, 13), (14,), (3,))]


@pytest.mark.parametrize("family", ["bert", "distilbert", "mpnet", "electra", "albert"])
def test_a_words_state_is_the_mean_over_its_tokens_and_the_layers(family):
    model, _ = encoder(family, num_hidden_layers=3)
    expected = []
    for row in ROWS:
        hidden = model(torch.tensor([sum(row, ())]), output_hidden_states=True).hidden_states
        tokens = (F.layer_norm(hidden[1][0], (32,)) + F.layer_norm(hidden[2][0], (32,))) / 2
        tokens = torch.cat([F.layer_norm(hidden[0][0], (32,)), tokens], dim=1)
        expected += [word.mean(0) for word in tokens.split([len(word) for word in row])]
    before, states = list(model.state_dict()), WordStates(model, [[0], [1, 2]], tiny.CPU)
    torch.testing.assert_close(states(ROWS).states, torch.stack(expected), atol=1e-4, rtol=1e-4)
    assert list(model.state_dict()) == before

    states.remember(ROWS[::-1])
    states.body = None  # it must not run again
    torch.testing.assert_close(states(ROWS).states, torch.stack(expected), atol=3e-3, rtol=0)


@pytest.mark.parametrize("family", ["bert", "distilbert", "mpnet", "modernbert"])
def test_the_attention_between_words_is_that_of_transformers_summed_over_a_words_tokens(family):
    window = {"pad_token_id": 0, "local_attention": 4} if family == "modernbert" else {}
    model, _ = encoder(family, num_hidden_layers=3, **window)
    model.config._attn_implementation = "eager"
    rows = [*ROWS, ((2,), (15, 16, 17), (18, 19), (3,))]  # as long as the one before, in fewer words
    states = WordStates(model, [[2]], tiny.CPU, attends=True)
    exact = states(rows).attention
    states.remember(rows)
    for row, found, remembered in zip(rows, exact, states(rows).attention, strict=True):
        heads = torch.cat(model(torch.tensor([sum(row, ())]), output_attentions=True).attentions[:2], dim=1)[0]
        sizes = [len(word) for word in row]
        expected = [[to.sum(2).mean(1) for to in source.split(sizes, 2)] for source in heads.split(sizes, 1)]
        expected = 255 * torch.stack([torch.stack(one) for one in expected]).sqrt()
        torch.testing.assert_close(found.float(), expected, atol=0.1, rtol=0)
        torch.testing.assert_close(remembered.float(), expected, atol=0.6, rtol=0)


@pytest.mark.parametrize(
    ("depth", "trains", "early", "middle"),
    [
        (12, False, [0, 1, 2, 3], [4, 5, 6, 7, 8, 9]),
        (6, False, [0, 1], [2, 3, 4, 5]),
        (1, False, [0], [1]),
        (6, True, [], [6]),
    ],
)
def test_the_early_and_middle_layers_are_read_unless_the_encoder_trains(depth, trains, early, middle):
    model, tokenizer = encoder(num_hidden_layers=depth)
    basic = basic_design("lstm", load(model, "encoder", tiny.CPU.device, tokenizer), trains=trains)
    design = full_design(basic, [], None, is_frozen=not trains)
    assert (design.early_layers, design.layers) == (early, middle)


def test_a_sentence_longer_than_the_encoder_is_cut_and_loses_no_word():
    tokenizer = tiny.byte_tokenizer()
    model = tiny.causal("gpt2", len(tokenizer), max_position_embeddings=24).base_model
    loaded = load(model, "encoder", tiny.CPU.device, tokenizer)
    sentences = split(Document("a", "phosphorylation " * 50), most_words(loaded))
    rows = [Splitter(loaded).pieces(sentence) for sentence in sentences]
    assert sum(len(row) - 2 for row in rows) == 50
    assert all(all(row) and sum(map(len, row)) <= 24 for row in rows)
