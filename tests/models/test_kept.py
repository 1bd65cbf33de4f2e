"""Models that stay in memory between the calls of a loop."""

import gc
import os
import shutil
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
import transformers

import tunefork
from tests import tiny
from tunefork.models.loading import kept
from tunefork.models.loading import model as loading

TEXTS = [row["content"] for row in tiny.ROWS[::3]]


@pytest.fixture
def loads(monkeypatch):
    """A weak reference to each model that is read from files."""
    made, read = [], loading.from_pretrained

    def counted(*arguments, **options):
        model, report = read(*arguments, **options)
        made.append(weakref.ref(model))
        return model, report

    monkeypatch.setattr(loading, "from_pretrained", counted)
    monkeypatch.setattr(kept, "_entries", {})
    return made


def saved(folder, seed=0, family="distilbert"):
    return tiny.save(folder, tiny.classifier(family, seed=seed), tiny.word_tokenizer())


def found(folder, text="the film was good", **options):
    return tunefork.classify([text], model=folder, probabilities=True, **options).output[0]["p_POSITIVE"]


def expected(text="the film was good", seed=0):
    logits = tiny.classifier(seed=seed)(torch.tensor([tiny.word_tokenizer()(text)["input_ids"]])).logits
    return pytest.approx(logits.softmax(1)[0, 1].item(), abs=1e-5)


def living(loads):
    gc.collect()
    return [model() is not None for model in loads]


def test_classify_in_a_loop_loads_once_and_prints_nothing(tmp_path, loads, capsys):
    folder = saved(tmp_path)
    capsys.readouterr()
    assert [found(folder, text, device="cpu") for text in TEXTS] == [expected(text) for text in TEXTS]
    assert len(loads) == 1 and capsys.readouterr() == ("", "")


def test_embed_and_score_in_a_loop_load_once(classifier_folder, generator_folder, loads):
    vectors = [tunefork.embed([text], model=classifier_folder).output[0] for text in TEXTS[:3]]
    scores = [tunefork.score([text], model=generator_folder).output[0]["logprob"] for text in TEXTS[:3]]
    np.testing.assert_allclose(vectors, tunefork.embed(TEXTS[:3], model=classifier_folder).output, atol=1e-5)
    assert scores == pytest.approx([row["logprob"] for row in tunefork.score(TEXTS[:3], model=generator_folder).output])
    assert len(loads) == 2


@pytest.mark.parametrize("command", ["classify", "embed", "score"])
def test_a_loop_hears_only_of_a_column_that_is_a_guess(
    command, classifier_folder, generator_folder, capsys, monkeypatch
):
    model = generator_folder if command == "score" else classifier_folder
    call, text = partial(getattr(tunefork, command), model=model, device="cpu"), "the film was good"
    capsys.readouterr()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    call([text]), call(input=text), call([{"id": 1, "text": text}]), call([{"id": 1, "said": text}], text="said")
    assert not [line for line in "".join(capsys.readouterr()).splitlines() if "better than guessing" not in line]
    call([{"id": 1, "said": text}])
    assert "took 'said' for the text" in capsys.readouterr().err


def test_a_loop_hears_once_that_its_model_is_off_the_fast_path(tmp_path, capsys):
    folder = saved(tmp_path, family="ernie")
    for text in TEXTS[:3]:
        tunefork.embed([text], model=folder)
    assert capsys.readouterr().err.count("off the fast path") == 1


def test_weights_that_are_copied_over_the_old_ones_are_noticed_even_with_the_same_date(tmp_path, loads):
    folder, newer = saved(tmp_path / "model"), saved(tmp_path / "newer", seed=1)
    assert found(folder) == expected()
    before = (weights := folder / "model.safetensors").stat()
    shutil.copyfile(newer / weights.name, weights)
    if os.name != "nt":  # which has no other time of a change
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert found(folder) == expected(seed=1)
    assert living(loads) == [False, True]
    shutil.rmtree(folder)
    with pytest.raises(tunefork.TuneforkError, match="no such folder"):
        found(folder)


def test_one_name_stands_for_another_folder_in_another_directory(tmp_path, monkeypatch):
    for seed in (0, 1):
        monkeypatch.chdir(saved(tmp_path / str(seed) / "model", seed).parent)
        assert found("model") == expected(seed=seed)


def test_a_call_in_bf16_leaves_the_next_exact(tmp_path):
    found(folder := saved(tmp_path), precision="bf16")
    assert found(folder) == expected()


def test_only_the_last_two_stay_and_none_that_is_large(tmp_path, loads, monkeypatch):
    folders = [saved(tmp_path / name) for name in "abcd"]
    for number in (0, 1, 0, 2):
        found(folders[number])
    assert living(loads) == [True, False, True]
    monkeypatch.setattr(kept, "MOST_BYTES", 1000)
    assert found(folders[3]) == expected() and not any(living(loads))


def test_an_idle_model_is_let_go(tmp_path, loads, monkeypatch):
    others = set(threading.enumerate())
    monkeypatch.setattr(kept, "IDLE_SECONDS", 0)
    assert found(saved(tmp_path)) == expected()
    for timer in set(threading.enumerate()) - others:
        if isinstance(timer, threading.Timer):
            timer.join()
    assert living(loads) == [False]


@pytest.mark.parametrize("family", ["distilbert", "ernie"])
def test_threads_share_one_classifier(tmp_path, loads, family):
    folder = saved(tmp_path, family=family)
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda text: found(folder, text), TEXTS))
    assert together == [found(folder, text) for text in TEXTS] and len(loads) == 1


def test_threads_that_score_on_the_plain_path_get_their_own_results(tmp_path, loads):
    tokenizer = tiny.word_tokenizer()
    folder = tiny.save(tmp_path, tiny.build(transformers.AutoModelForMaskedLM, "ernie", len(tokenizer)), tokenizer)

    def score(text):
        return tunefork.score([text], model=folder).output[0]["logprob"]

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(score, TEXTS))
    assert together == pytest.approx(list(map(score, TEXTS))) and len(loads) == 1


def test_a_loaded_model_is_read_as_it_is_now_and_is_not_held(tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(saved(tmp_path))
    assert found(model) == expected()
    model.load_state_dict(tiny.classifier(seed=1).state_dict())
    assert found(model) == expected(seed=1)
    held = [weakref.ref(model)]
    del model
    assert living(held) == [False]
