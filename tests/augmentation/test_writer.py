"""The local writer: its prompts, its choice of a model, and what it makes of odd tokenizers."""

import json

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

import tunefork
from tests import tiny
from tests.augmentation.rows import ROWS, judge
from tunefork.augmentation.prompt import RowPrompts
from tunefork.augmentation.writers import choice, local, recipe, tuning
from tunefork.generation.prompts import Codec
from tunefork.generation.sampler import Sampler
from tunefork.models.loading import load

QUICK = {"steps": 0, "warm_steps": 0, "effort": 1}
CHINESE = [
    {"content": f"{dish}{verdict}", "label": label}
    for dish in ("这家店的面条", "今天送来的饺子", "他们做的米饭", "招牌的鱼汤")
    for label, verdicts in {"positive": ["很好吃", "真的好香"], "negative": ["太难吃", "又冷又硬"]}.items()
    for verdict in verdicts
]


def chinese_judge(texts):
    return judge(["good" if "好" in text else "bad" for text in texts])


def trained_tokenizer(texts, **options):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, **options)
    backend.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(texts, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|end|>")


@pytest.fixture
def prompts_of(tmp_path, monkeypatch):
    """The prompts with which rows are written."""
    tokenizer, of, seen = tiny.byte_tokenizer(), RowPrompts.of, []
    model = tiny.causal("gpt2", len(tokenizer), max_position_embeddings=256)
    monkeypatch.setattr(RowPrompts, "of", lambda *args: seen.append(prompt := of(*args)) or prompt)

    monkeypatch.setattr(local, "choose_prompts", lambda model, usual, other: usual)

    def run(rows, **options):
        tunefork.augment(rows, out=tmp_path / "new.csv", model=model, tokenizer=tokenizer, **QUICK | options)
        return seen

    return run


def test_a_prompt_lists_rows_under_the_labels_words_and_description(prompts_of):
    rows = [{"text": "good\nfilm", "label": "WellLiked"}, {"text": "bad end", "label": "B7"}]
    labels = [{"label": "WellLiked", "description": "Praise"}, {"label": "not_sure", "description": ""}]
    label_map = "WellLiked=positive,B7=negative,not_sure=unclear"
    assert {prompt.text for prompt in prompts_of(rows, labels=labels, classifier=judge, label_map=label_map)} == {
        'Messages about "well liked" (Praise):\n- good film\n-',
        "- bad end\n-",
        'Messages about "well liked" (Praise):\n- good film\nMessages about "not sure":\n-',
    }


@pytest.mark.parametrize("most", [36, 26, 3])
def test_a_prompt_that_is_too_long_loses_its_first_rows_and_keeps_its_end(prompts_of, most):
    prompts = prompts_of(ROWS, classifier=judge, max_prompt_tokens=most)
    assert most - 4 < max(len(prompt.ids) for prompt in prompts) <= most
    assert all(tiny.byte_tokenizer().decode(prompt.ids).endswith("\n-") for prompt in prompts)
    assert most < 36 or all(prompt.text.endswith(f"- {prompt.example.text}\n-") for prompt in prompts)


def test_a_template_of_the_users_is_filled_from_one_row(prompts_of):
    prompts = prompts_of(ROWS[2:4], classifier=judge, template=r"{label}: {content}\nAgain:")
    assert {prompt.text for prompt in prompts} == {f"{row['label']}: {row['content']}\nAgain:" for row in ROWS[2:4]}


@pytest.mark.parametrize("text", ['good Messages about "film"', "- the film was so good", 'it is "positive" and good'])
def test_an_echo_of_the_prompt_is_not_written(tmp_path, generator_folder, monkeypatch, text):
    monkeypatch.setattr(Codec, "text_of", lambda self, sample: text)
    rows = [row for row in ROWS if row["label"] == "positive"]
    result = tunefork.augment(rows, out=tmp_path / "new.csv", model=generator_folder, classifier=judge, **QUICK)
    assert result.rejected == {"echo": len(rows)}


def test_rows_keep_their_first_word_where_a_token_spans_the_end_of_the_prompt(tmp_path, monkeypatch):
    rows = [row for row in tiny.ROWS if row["content"].startswith("the")]
    tokenizer, learned = trained_tokenizer(["- the", " was"], use_regex=False), []
    assert len(tokenizer.encode("- the")) == 1
    monkeypatch.setattr(tuning, "train", lambda objective, *_: learned.extend(objective.rows))
    options = {"model": tiny.causal("gpt2", len(tokenizer), max_position_embeddings=256), "tokenizer": tokenizer}
    tunefork.augment(rows, out=tmp_path / "new.csv", classifier=judge, **options, **QUICK | {"warm_steps": 1})
    last_items = {text.splitlines()[-1] for text in tokenizer.batch_decode(learned)}
    assert last_items and last_items <= {f"- {row['content']}" for row in rows}


def test_a_small_generator_that_was_trained_on_labelled_lines_is_prompted_with_those(tmp_path):
    lines = [f"{row['label']}: {row['content']}\n" for row in tiny.ROWS]
    texts = [first + second for first in lines for second in lines[::5] if first[0] == second[0]]
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, n_positions=64)
    model = tunefork.tune_causal(texts, model=config, new_tokenizer=300, out=tmp_path / "model", steps=60, lr=1e-2).out
    result = tunefork.augment(
        tiny.ROWS[::5], out=tmp_path / "new.csv", model=model, classifier=judge, **QUICK | {"effort": 24}
    )
    record = json.loads((tmp_path / "new.csv.work" / "tunefork.json").read_bytes())
    assert record["layout"]["item"] == "{label}: {text}" and result.rows > 5


@pytest.mark.parametrize(
    "text", ["很好吃4.5分", "i don't think 1,000 or 12:30 is 5% (good), no", "a well-made film. 3 ends"]
)
def test_a_tokenizer_that_loses_the_spacing_of_punctuation_gets_it_back(text):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(set(text) - {" "}), *(f"##{c}" for c in sorted(set(text)))]
    tokenizer = transformers.BertTokenizer(
        vocab={piece: number for number, piece in enumerate(dict.fromkeys([*pieces, "好", "a", "."]))}
    )
    codec = Codec(load(tiny.causal("gpt2", 200), "causal", torch.device("cpu"), tokenizer))
    assert codec.decode(codec.encode([text])[0]) == text


@pytest.mark.parametrize("tokens", [tiny.byte_tokenizer, tiny.word_tokenizer])
def test_a_generator_that_cannot_read_the_rows_is_refused(tmp_path, tokens):
    options = {"model": tiny.causal("gpt2", len(tokens()), max_position_embeddings=128), "tokenizer": tokens()}
    with pytest.raises(tunefork.TuneforkError, match=r"(?s)cannot read the rows.*Qwen"):
        tunefork.augment(CHINESE, out=tmp_path / "new.csv", classifier=chinese_judge, **options)
    assert not list(tmp_path.iterdir())


def test_chinese_rows_get_the_multilingual_writer_which_is_tuned_with_adapters(tmp_path, monkeypatch):
    """A folder of that name, with a tiny model of its architecture, stands in for it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(recipe, "SMALL_MODEL", 0)
    tokenizer = trained_tokenizer([*{character for row in CHINESE for character in row["content"]}])
    model = tiny.causal(
        "qwen2", len(tokenizer), num_hidden_layers=8, max_position_embeddings=256, initializer_range=0.05
    )
    tiny.save(tmp_path / "Qwen" / "Qwen2.5-0.5B", model, tokenizer)
    sample, copies = Sampler.sample, []
    monkeypatch.setattr(
        Sampler, "sample", lambda s, *a, **k: copies.append(s.model.frozen_layers) or sample(s, *a, **k)
    )
    result = tunefork.augment(CHINESE, out="new.csv", classifier=chinese_judge, steps=2, effort=2, samples=4)
    config = (tmp_path / result.work_dir / "config.toml").read_text(encoding="utf-8")
    assert "Qwen2.5-0.5B" in config and "lora = 8" in config and "warm_steps = 0" in config
    assert (result.steps, copies[-1]) == (2, 1) and (tmp_path / result.work_dir / "adapter_config.json").exists()


@pytest.mark.hub
@pytest.mark.parametrize(
    ("text", "writer"),
    [
        ("Why has my transfer still not arrived in the other account?", choice.ENGLISH),
        ("Warum ist meine Überweisung immer noch nicht auf dem anderen Konto angekommen?", choice.MULTILINGUAL),
        ("没到账", choice.MULTILINGUAL),
    ],
)
def test_the_default_writer_follows_the_rows_language(text, writer):
    assert choice.choose_writer([text] * 4) == writer
