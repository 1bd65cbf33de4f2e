"""`tune classifier` from an earlier classifier, for other labels."""

import json

import pytest
import transformers

import tunefork
from tests import tiny
from tests.api.test_few_rows import TOPICS, VOCABULARY, rows_of, save_encoder
from tunefork.classification import starting
from tunefork.classification.tuning import TUNED_KEY
from tunefork.models.off_topic import CONFIG_KEY
from tunefork.training.step import MetricsLog


def depth(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    assert len(model.base_model.encoder.layer) == model.config.num_hidden_layers
    return model.config.num_hidden_layers


def tuned(start, count, folder, **options):
    rows = rows_of(6, seed=1, topics=[*TOPICS, "space"][:count])
    return tunefork.tune_classifier(rows, model=start, out=folder, **{"steps": 0} | options)


def probabilities(result):
    rows = tunefork.classify(rows_of(2, seed=5), model=result.out, probabilities=True).output
    return [row[f"p_{label}"] for row in rows for label in result.labels]


def test_each_new_label_gives_the_classifier_that_the_encoder_itself_would(tmp_path):
    encoder = start = save_encoder(tmp_path / "encoder")
    for count in (2, 3, 4, 5):
        start = (result := tuned(start, count, tmp_path / str(count))).out
        assert depth(start) == 2
    direct = tuned(encoder, 5, tmp_path / "direct")
    assert result.accuracy == direct.accuracy > 0.5
    assert probabilities(result) == pytest.approx(probabilities(direct), abs=1e-5)


def test_layers_are_cut_only_the_first_time(tmp_path, monkeypatch):
    monkeypatch.setattr(starting, "choose_depth", lambda body, *_: (body.inner.config.num_hidden_layers - 1, False))
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(VOCABULARY)})
    start = tiny.save(
        tmp_path / "encoder",
        tiny.build(transformers.AutoModel, "bert", len(VOCABULARY), num_hidden_layers=4),
        tokenizer,
    )
    for count in (2, 3):
        assert depth(start := tuned(start, count, tmp_path / str(count)).out) == 4


def test_a_classifier_that_reads_the_first_token_gains_no_layer(tmp_path):
    encoder = save_encoder(tmp_path / "encoder")
    (encoder / "1_Pooling").mkdir()
    (encoder / "1_Pooling" / "config.json").write_text('{"word_embedding_dimension": 32, "pooling_mode": "cls"}')
    kinds = "sentence_transformers.models"
    modules = f'[{{"path": "", "type": "{kinds}.Transformer"}}, {{"path": "1_Pooling", "type": "{kinds}.Pooling"}}]'
    (encoder / "modules.json").write_text(modules)
    first = tuned(encoder, 2, tmp_path / "first").out
    assert depth(first) == depth(tuned(first, 3, tmp_path / "second").out) == 1


def test_an_encoder_that_was_tuned_on_the_rows_is_measured_only_on_others(tmp_path):
    first = tuned(save_encoder(tmp_path / "encoder"), 2, tmp_path / "first", steps=2)
    second = tuned(first.out, 3, tmp_path / "second")
    assert depth(second.out) == 2 and second.accuracy is tuned(second.out, 4, tmp_path / "third").accuracy is None
    assert tuned(second.out, 4, tmp_path / "measured", eval=rows_of(5, seed=9)).measured_rows == 20


def test_a_classifier_whose_config_does_not_say_how_it_was_made_may_know_the_rows(tmp_path):
    tuned(save_encoder(tmp_path / "encoder"), 2, first := tmp_path / "first")
    config = json.loads((first / "config.json").read_text())
    del config[CONFIG_KEY], config[TUNED_KEY]
    (first / "config.json").write_text(json.dumps(config))
    second = tuned(first, 3, tmp_path / "second")
    assert depth(second.out) == 2 and second.accuracy is None


@pytest.mark.parametrize("is_from_before", [True, False])
def test_a_stopped_run_resumes_with_the_layers_that_it_began_with(is_from_before, tmp_path, monkeypatch):
    first = tuned(save_encoder(tmp_path / "encoder"), 2, tmp_path / "first").out
    options, append = {"steps": 4, "save_every": 2, "lr": 1e-3}, MetricsLog.append

    def append_or_stop(log, metrics):
        if metrics["step"] == 3:
            raise KeyboardInterrupt
        append(log, metrics)

    with monkeypatch.context() as patch:
        if is_from_before:  # an earlier release put a second pooling layer on the first
            patch.setattr(starting.Start, "reuse_pooling", lambda _: None)
        whole = tuned(first, 3, tmp_path / "whole", **options)
        patch.setattr(MetricsLog, "append", append_or_stop)
        with pytest.raises(KeyboardInterrupt):
            tuned(first, 3, tmp_path / "parts", **options)
    if is_from_before:
        record = json.loads((file := tmp_path / "parts" / "tunefork.json").read_text())
        del record["reuses_pooling"]
        file.write_text(json.dumps(record))
    parts = tuned(first, 3, tmp_path / "parts", resume=True, **options)
    assert depth(parts.out) == 2 + is_from_before and probabilities(parts) == probabilities(whole)
