import numpy as np
import pytest
import torch

import tunefork
from tests.embedding.folders import TEXTS, plain_folder

pytestmark = pytest.mark.peer

PAIRS = [{"query": one, "code": other} for one, other in zip(TEXTS, ["cast", "weak", "dull", "the", "i"], strict=True)]


@pytest.fixture(scope="module")
def peer():
    return pytest.importorskip("sentence_transformers")


@pytest.fixture
def elaborate(peer, tmp_path):
    """A folder that the peer wrote, with all that can follow a transformer."""
    from sentence_transformers.sentence_transformer import modules

    layers = [
        modules.Transformer(str(plain_folder(tmp_path / "plain")), max_seq_length=9),
        modules.Pooling(32, modules.Pooling.POOLING_MODES[::-1], include_prompt=False),
        modules.Dense(192, 24, use_residual=True),
        modules.Dropout(0.1),
        modules.LayerNorm(24),
        modules.Dense(24, 16, bias=False, activation_function=torch.nn.Identity()),
        modules.Normalize(),
    ]
    model = peer.SentenceTransformer(modules=layers, prompts={"query": "film : "}, default_prompt_name="query")
    model.save(str(tmp_path / "elaborate"), create_model_card=False)
    return tmp_path / "elaborate"


def assert_same_vectors(peer, name, texts=TEXTS):
    expected = peer.SentenceTransformer(str(name)).encode(texts)
    np.testing.assert_allclose(tunefork.embed(texts, model=name).output, expected, rtol=1e-4, atol=2e-5)


def test_a_folder_or_a_loaded_model_of_the_peer_gives_its_vectors(peer, elaborate):
    assert_same_vectors(peer, elaborate)
    loaded = peer.SentenceTransformer(str(elaborate))
    np.testing.assert_allclose(tunefork.embed(TEXTS, model=loaded).output, loaded.encode(TEXTS), atol=2e-5)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"])
def test_a_hub_model_gives_the_peers_vectors(peer, name):
    assert_same_vectors(peer, f"sentence-transformers/{name}", [*TEXTS, "", " Ça va ? 很好吃 \n", "long text " * 200])


@pytest.mark.parametrize("start", ["plain", "lora", "elaborate", "causal"])
def test_an_overfitted_model_opens_in_the_peer_with_the_same_vectors(
    peer, elaborate, generator_folder, tmp_path, start
):
    model = {"elaborate": elaborate, "causal": generator_folder}.get(start, tmp_path / "plain")
    options = {"pair": "code", "dropout": 0, "steps": 40, "lr": 5e-3, "lora": 4 if start == "lora" else None}
    result = tunefork.tune_contrastive(PAIRS, model=model, out=tmp_path / "run", **options)
    assert result.loss < 0.05
    assert_same_vectors(peer, tmp_path / "run")


def test_the_n_by_n_loss_is_the_peers_ranking_loss(peer):
    from sentence_transformers.sentence_transformer import losses

    views = torch.randn(3, 6, 8, generator=torch.Generator().manual_seed(0))
    expected = losses.MultipleNegativesRankingLoss(None).compute_loss_from_embeddings(list(views), None)
    torch.testing.assert_close(tunefork.nce_loss(views[:2].flatten(0, 1), kind="nxn", negatives=views[2]), expected)
