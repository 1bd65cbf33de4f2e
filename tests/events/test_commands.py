import html
import json
import re
import shutil
import tomllib
from pathlib import Path

import pyarrow as pa
import pytest
import safetensors.torch
import torch
import transformers

import tunefork
from tests import tiny
from tests.events.samples import EXAMPLES, document, extractor_for, files, write
from tunefork.events import extractor
from tunefork.events.actions import likely_triggers
from tunefork.events.corpus import read_corpus
from tunefork.events.pretraining import Pretraining
from tunefork.events.reinforcement import Reinforcement
from tunefork.events.scoring import Counts
from tunefork.events.tuning import hold_out
from tunefork.report.events import write_events_page
from tunefork.runtime.errors import TuneforkError

TRAIN = EXAMPLES / "train"
SHORT = {"steps": 3, "reinforce_steps": 2, "members": 2, "batch_size": 3, "device": "cpu"}


def weights(folder, file="events.safetensors"):
    return safetensors.torch.load_file(Path(folder) / file)


@pytest.fixture(scope="module")
def encoder_folder(tmp_path_factory):
    tokenizer = tiny.spelling_tokenizer()
    return tiny.save(
        tmp_path_factory.mktemp("encoder"), tiny.build(transformers.AutoModel, "bert", len(tokenizer)), tokenizer
    )


@pytest.fixture
def always_better(monkeypatch):
    """Every measurement beats the last, so a run keeps its last weights."""
    scores = iter(range(1000))
    monkeypatch.setattr("tunefork.events.phases.calibrate", lambda *_: next(scores))


@pytest.mark.parametrize("format", ["a2", "ann"])
def test_a_model_learns_its_documents_and_finds_their_events_again(trained, tmp_path, cli, format):
    found = cli("extract", TRAIN, "--model", trained.out, "--out", tmp_path, "--format", format, "--json").json
    score = cli("evaluate", "events", tmp_path, "--gold", TRAIN, "--json").json
    assert score["f1"] == pytest.approx(trained.eval_after) and score["f1"] > 0.9
    rows = [json.loads(line) for line in (tmp_path / "events.jsonl").read_text().splitlines()]
    assert (found["documents"], found["entities"]) == (len(list(tmp_path.glob(f"*.{format}"))), 0) == (6, 0)
    assert found["events"] == sum(len(row["events"]) for row in rows) == score["answer"]


def test_raw_text_gets_entities_and_nested_events(trained):
    text = "IL-2 induces phosphorylation of STAT5 in activated T cells."
    result = tunefork.extract([text, ""], model=trained.out)
    row, empty = result.output
    assert [(span["type"], span["text"]) for span in row["entities"]] == [("Protein", "IL-2"), ("Protein", "STAT5")]
    assert [(event["text"], [(to["role"], to["id"]) for to in event["arguments"]]) for event in row["events"]] == [
        ("phosphorylation", [("Theme", "T2")]),
        ("induces", [("Theme", "E1"), ("Cause", "T1")]),
    ]
    assert 1 >= row["events"][0]["confidence"] >= row["events"][1]["confidence"] > 0.5
    assert (result.entities, empty["events"]) == (2, [])


def test_extract_sees_no_answer(trained, tmp_path):
    for name in ("growth", "oxygen"):
        text, entities, events = ((EXAMPLES / f"dev/{name}{suffix}").read_text() for suffix in (".txt", ".a1", ".a2"))
        write(tmp_path / "bare", {".txt": text, ".a1": entities}, name)
        write(tmp_path / "brat", {".txt": text, ".ann": entities + events}, name)
        write(tmp_path / "damaged", {".txt": text, ".a1": entities, ".a2": "never read"}, name)
    bare, brat, damaged = (
        tunefork.extract(tmp_path / name, model=trained.out).output for name in ("bare", "brat", "damaged")
    )
    assert bare == brat == damaged and bare[0]["events"]


def test_in_a_brat_file_an_argument_that_is_other_text_is_an_answer_too(tmp_path):
    content = files("[Protein A] {Binding binds} at {Entity its tail}.", "T2 Theme:T1 Site:T3")
    model = tunefork.tune_events(write(tmp_path / "train", content), model="gru", steps=0, out=tmp_path / "model").out
    brat = write(tmp_path / "brat", {".txt": content[".txt"], ".ann": content[".a1"] + content[".a2"]})
    assert [span["text"] for span in tunefork.extract(brat, model=model).output[0]["entities"]] == ["A"]


def test_texts_may_come_as_rows(trained):
    texts = ["", "IL-2 induces phosphorylation of STAT5 in activated T cells."]
    expected, columns = tunefork.extract(texts, model=trained.out).output, {"id": [7, 8], "text": texts}
    assert expected[1]["events"]
    for rows in (columns, pa.table(columns), ({"text": text} for text in texts)):
        assert tunefork.extract(rows, model=trained.out).output == expected
    with pytest.raises(TuneforkError, match="cannot tell which of 'a', 'b'"):
        tunefork.extract({"a": [1], "b": [2]}, model=trained.out)


def test_a_text_with_an_empty_brat_file_gets_its_entities_found(trained, tmp_path, cli):
    write(tmp_path, {".txt": "IL-2 induces phosphorylation of STAT5 in activated T cells.", ".ann": ""})
    assert cli("extract", tmp_path, "--model", trained.out, "--json").json["entities"] == 2


def test_extract_does_not_write_over_annotations(trained, tmp_path):
    gold = shutil.copytree(EXAMPLES / "dev", tmp_path / "gold")
    with pytest.raises(TuneforkError, match=r"would overwrite: 'growth\.a1'"):
        tunefork.extract(TRAIN, model=trained.out, out=gold)
    for format in ("a2", "ann"):
        tunefork.extract(gold, model=trained.out, out=tmp_path / "found", format=format)
    assert {file.suffix for file in (tmp_path / "found").glob("[!.]*")} == {".txt", ".ann", ".jsonl", ".html"}
    for source in ("found", "found/oxygen.txt"):
        with pytest.raises(TuneforkError, match="could be overwritten"):
            tunefork.extract(tmp_path / source, model=trained.out, out=tmp_path / "found")


def test_entities_of_an_unknown_type_are_reported(trained, tmp_path, cli):
    outcome = cli("extract", write(tmp_path, files("[Gene IL-2] binds [Gene STAT5].")), "--model", trained.out)
    assert "'Gene' will be in no event" in outcome.err and "Found 0 events" in outcome.out


def test_a_folder_without_a_whole_model_is_refused(trained, tmp_path):
    with pytest.raises(TuneforkError, match="holds no event model"):
        tunefork.extract(["text"], model=tmp_path)
    copy = shutil.copytree(trained.out, tmp_path / "copy")
    (copy / "events.safetensors").write_bytes(b"cut")
    with pytest.raises(TuneforkError, match="is damaged"):
        tunefork.extract(["text"], model=copy)


@pytest.mark.parametrize("options", [{}, {"encoder_lr": 1e-3}, {"lora": 2}], ids=str)
def test_a_pretrained_encoder_changes_only_if_asked_and_opens_without_tunefork(
    encoder_folder, tmp_path, always_better, options
):
    tunefork.tune_events(TRAIN, model=encoder_folder, out=tmp_path, **SHORT, **options)
    ids = torch.tensor([[2, 7, 8, 3]])
    before, after = (transformers.AutoModel.from_pretrained(folder)(ids)[0] for folder in (encoder_folder, tmp_path))
    assert torch.equal(before, after) == (not options)
    assert tunefork.extract(EXAMPLES / "dev", model=tmp_path, find_entities=True).documents == 2


@pytest.mark.parametrize("options", [{}, {"encoder_lr": 1e-3}], ids=str)
def test_a_run_measures_with_the_chances_that_extract_gets_from_its_model(
    encoder_folder, tmp_path, monkeypatch, auto_precision, options
):
    seen = []
    monkeypatch.setattr(extractor, "likely_triggers", lambda *given: seen.append(given[0]) or likely_triggers(*given))
    tunefork.tune_events(TRAIN, eval=EXAMPLES / "dev", model=encoder_folder, out=tmp_path, **SHORT, **options)
    in_training = len(seen)
    tunefork.extract(EXAMPLES / "dev", model=tmp_path)
    extracted = seen[in_training:]
    assert extracted
    torch.testing.assert_close(seen[in_training - len(extracted) : in_training], extracted, rtol=1e-5, atol=0)


@pytest.mark.parametrize("phase", [Pretraining, Reinforcement])
def test_a_run_that_is_cut_off_goes_on_to_the_same_weights(encoder_folder, tmp_path, monkeypatch, always_better, phase):
    options = SHORT | {"model": encoder_folder, "save_every": 1}
    tunefork.tune_events(TRAIN, out=tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            phase, "loss", lambda self, visits, step, loss=phase.loss: 1 / (step - 2) and loss(self, visits, step)
        )
        tunefork.tune_events(TRAIN, out=tmp_path / "cut", **options)
    with pytest.raises(TuneforkError, match="has not finished"):
        tunefork.extract(["text"], model=tmp_path / "cut")
    tunefork.tune_events(TRAIN, out=tmp_path / "cut", resume=True, **options)
    torch.testing.assert_close(weights(tmp_path / "cut"), weights(tmp_path / "whole"), rtol=0, atol=0)


def test_the_measured_member_never_learns_the_held_out_documents_and_the_others_do(tmp_path):
    for kind in ("Up", "Down"):  # either may be held out
        marked = f"[P A] {{{kind} {kind}s}}. [P B] {{{kind} {kind}s}}."
        write(tmp_path / "train", files(marked, "T2 Theme:T1", "T4 Theme:T3"), kind)
    options = {"model": "gru", "members": 3, "steps": 40, "batch_size": 4, "lr": 5e-3}
    result = tunefork.tune_events(tmp_path / "train", out=tmp_path / "model", **options)
    assert (result.eval_after, result.measured_members) == (0, 1)
    found = tunefork.extract(tmp_path / "train", model=result.out).output
    assert [{event["type"] for event in row["events"]} for row in found] == [{"Down"}, {"Up"}]


def test_a_run_may_be_named_after_its_cell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = tunefork.tune_events(TRAIN, model="gru", steps=0, out="gru")
    assert tunefork.tune_events(TRAIN, model="gru", steps=0, out="gru", resume=True) == first
    tunefork.tune_events(TRAIN, model="gru", steps=0, out="other")
    assert tomllib.loads(Path("other/config.toml").read_text(encoding="utf-8"))["model"] == "gru"


def test_reinforcement_that_does_not_help_is_not_kept(tmp_path, monkeypatch, cli):
    for name, steps in (("with", 2), ("without", 0)):
        scores = iter([0.0, 0.5, 0.5, 0.4, 0.3, 0.5])
        monkeypatch.setattr("tunefork.events.phases.calibrate", lambda *_, scores=scores: next(scores))
        words = ("--model", "gru", "--steps", 1, "--reinforce-steps", steps, "--out", tmp_path / name)
        words += ("--eval", EXAMPLES / "dev")
        assert ("0.400 after reinforcement (2 steps; no better" in cli("tune", "events", TRAIN, *words).out) == bool(
            steps
        )
    torch.testing.assert_close(weights(tmp_path / "with"), weights(tmp_path / "without"))


def test_a_config_file_changes_the_tag_weights_and_the_run_repeats(tmp_path, cli):
    (tmp_path / "run.toml").write_text('model = "lstm"\nsteps = 1\nreinforce_steps = 0\n[tag_weights]\nO = 5\n')
    changed = cli("tune", "events", TRAIN, "--config", tmp_path / "run.toml", "--out", tmp_path / "a", "--json").json
    again = cli("tune", "events", "--config", tmp_path / "a/config.toml", "--out", tmp_path / "b", "--json").json
    usual = tunefork.tune_events(TRAIN, model="lstm", steps=1, reinforce_steps=0, out=tmp_path / "c")
    assert "tag_weights" in tomllib.loads((tmp_path / "a/config.toml").read_text())
    assert changed["loss"] == pytest.approx(again["loss"]) and changed["loss"] > 2 * usual.loss
    assert changed["steps"] == 1 and changed["seconds_per_step"] > 0


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({".txt": "Raw text."}, {}, "hold no events"),
        (files("[P A] fell. It {Up rose}.", "T2 Theme:T1"), {}, "lies within one sentence"),
        ({}, {"samples": 1}, "from 2 to"),
        ({}, {"encoder_lr": 1e-4}, "takes no lora=, encoder_lr="),
    ],
)
def test_what_cannot_be_trained_is_refused_before_anything_is_written(tmp_path, content, options, message):
    with pytest.raises(TuneforkError, match=message):
        tunefork.tune_events(write(tmp_path / "data", content), model="lstm", out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_held_out_documents_are_not_trained_on():
    documents = read_corpus(TRAIN)
    training, held_out = hold_out(documents, seed=0)
    assert sorted(one.name for one in training + held_out) == [one.name for one in documents]
    assert len(held_out) == 1


def test_the_page_draws_an_arc_for_each_argument_and_text_stays_text(tmp_path):
    gold = document('[<b> <i>"] {Up drives} {Loss loss} of [P b] & <script>', "T3 Theme:T4", "T2 Theme:E1 Cause:T1")
    write_events_page(tmp_path / "page.html", [gold])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert sorted(re.findall(r'class="label role"[^>]*>(\w+)', page)) == ["Cause", "Theme", "Theme"]
    assert not re.search("<(b|i|script)>", page)
    assert html.unescape(re.sub("<.*?>", "", re.search("<p>(.*)</p>", page)[1])) == gold.text


def test_negation_and_speculation_are_learned_written_drawn_and_scored(tmp_path, cli):
    sentences = {
        "plain": ("[P A] {Up raises} [P B] and [P C].", ""),
        "negated": ("[P A] never {Up raises} [P B] or [P C].", "M1\tNegation E1\nM2\tNegation E2\n"),
        "one": ("[P A] {Up raises} [P B] but not [P C].", "A1\tNegation E2\n"),
        "maybe": ("[P A] may {Up raise} [P B] and [P C].", "M1\tSpeculation E1\nM2\tSpeculation E2\n"),
    }
    for name, (marked, more) in sentences.items():
        content = files(marked, "T2 Theme:T3 Cause:T1", "T2 Theme:T4 Cause:T1", more=more)
        write(write(tmp_path / "train", content, name), content, f"{name}-again")
    model = tunefork.tune_events(tmp_path / "train", model="gru", steps=150, batch_size=4, out=tmp_path / "model").out
    assert "Theme 'C', Cause 'A' [Negation]" in cli("extract", tmp_path / "train/one.txt", "--model", model).out
    tunefork.extract(tmp_path / "train", model=model, out=(found := tmp_path / "found"))
    written = (found / "one.a2").read_text()
    (negated,) = re.findall(r"M\d\tNegation (E\d)", written)
    assert re.search(rf"{negated}\t.*Theme:T4 ", written)  # C
    modifiers = tunefork.evaluate_events(found, gold=tmp_path / "train").modifiers
    assert {name: (row.gold, row.f1) for name, row in modifiers.items()} == {"Negation": (6, 1), "Speculation": (4, 1)}
    drawn = re.findall(r'class="label modifier"[^>]*>([^<]+)', (found / "events.html").read_text(encoding="utf-8"))
    assert sorted(set(drawn)) == ["Negation", "Negation, 1 of 2", "Speculation"] and len(drawn) == 6

    write(tmp_path / "train", {".a2": content[".a2"].replace("Speculation", "Negation")}, "maybe")
    with pytest.raises(TuneforkError, match=r"The rows of .* have changed"):
        tunefork.tune_events(tmp_path / "train", model="gru", steps=150, batch_size=4, out=model, resume=True)


def test_by_default_a_frozen_encoder_gets_an_ensemble_and_nothing_is_reinforced(encoder_folder, tmp_path):
    result = tunefork.tune_events(TRAIN, model=encoder_folder, steps=1, out=tmp_path)
    assert (result.reinforce_steps, result.reinforced_f1) == (0, None)
    uppers = [weight for name, weight in weights(tmp_path).items() if name.endswith("upper.weight")]
    assert len({float(weight.sum()) for weight in uppers}) == 5


def test_arg1_and_arg2_are_learned_as_two_roles(tmp_path):
    numbered = write(tmp_path / "numbered", files("[P A] {Block blocks} [P B]", "T2 Arg1:T1 Arg2:T3"))
    tunefork.tune_events(numbered, model="gru", out=tmp_path / "new", **SHORT)
    stored = json.loads((tmp_path / "new" / "tunefork.json").read_text(encoding="utf-8"))
    assert stored["events"]["schema"]["roles"] == ["Arg1", "Arg2"]


def test_documents_in_another_script_are_refused_and_a_stray_one_gets_no_events(trained):
    foreign, known = "ออกซิเจนเพิ่มการเติบโต", [one.text for one in read_corpus(TRAIN)]
    with pytest.raises(TuneforkError, match="cannot read the documents"):
        tunefork.extract([foreign], model=trained.out)
    stray, *others = tunefork.extract([foreign, *known], model=trained.out).output
    assert not stray["events"] + stray["entities"] and any(row["events"] for row in others)


def test_the_default_encoder_follows_the_documents_and_a_named_one_is_refused(tmp_path, monkeypatch):
    english = tiny.build(transformers.AutoModel, "bert", len(tiny.word_tokenizer()))
    with pytest.raises(TuneforkError, match=r"(?s)cannot read the documents.*multilingual"):
        tunefork.tune_events(TRAIN, model=english, tokenizer=tiny.word_tokenizer(), out=tmp_path / "a", **SHORT)
    other = tiny.build(transformers.AutoModel, "bert", len(tiny.byte_tokenizer()))
    folder = str(tiny.save(tmp_path / "multilingual", other, tiny.byte_tokenizer()))
    monkeypatch.setattr("tunefork.models.language_fit.tokenizer_of", lambda name: tiny.word_tokenizer())
    monkeypatch.setattr("tunefork.events.tuning.MULTILINGUAL_ENCODER", folder)
    tunefork.tune_events(TRAIN, out=tmp_path / "b", **SHORT)
    assert "multilingual" in (tmp_path / "b" / "config.toml").read_text(encoding="utf-8")


def test_training_takes_the_training_split_and_measures_on_no_document_of_it(tmp_path):
    for split in ("train", "dev"):
        shutil.copytree(EXAMPLES / split, tmp_path / "corpus" / split)
    mixed = shutil.copytree(TRAIN, shutil.copytree(EXAMPLES / "dev", tmp_path / "mixed"), dirs_exist_ok=True)
    options = {"model": "lstm", "steps": 1, "reinforce_steps": 0, "out": tmp_path / "model"}
    result = tunefork.tune_events(tmp_path / "corpus", eval=mixed, **options)
    assert (result.documents, result.held_out) == (6, 2)


@pytest.mark.parametrize(("gold", "expected"), [(100, 0.2), (100_000, 0.4)])
def test_the_threshold_leaves_its_default_only_on_enough_evidence(gold, expected):
    """F1 is 0.60 at 0.4, and 0.56 at 0.2."""
    right = [round(gold * (0.6 - abs(least - 0.4) / 5)) for least in extractor.THRESHOLDS]
    design = extractor_for([document("[P a] {Up rose}", "T2 Theme:T1")])[0].design
    assert extractor.best_threshold([Counts(gold, one, gold, one) for one in right], design.doubt) == expected


def test_a_remembered_sentence_takes_no_other_along_to_another_process():
    model, rows = extractor_for(read_corpus(TRAIN), "bert")
    model.pretrained.remember([model.inputs.prepare(row.sentence).pieces for row in rows])
    kept = [tensor for both in model.pretrained.remembered.values() for tensor in both]
    assert len(kept) > 10 and all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in kept)


def test_a_model_records_that_its_encoder_gave_no_attention():
    assert [extractor_for(read_corpus(TRAIN), name)[0].design.attends for name in ("bert", "albert")] == [True, False]


def test_an_eval_folder_that_lies_within_the_data_trains_as_without_one(tmp_path):
    plain, within = (
        tunefork.tune_events(TRAIN, model="gru", steps=2, members=2, eval=folder, out=tmp_path / name)
        for name, folder in (("plain", None), ("within", TRAIN))
    )
    assert within.measured_members == 1
    torch.testing.assert_close(weights(within.out), weights(plain.out))
