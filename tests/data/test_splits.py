import re

import pytest

import tunefork
from tunefork import TuneforkError
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table, open_training_table

# The files to train on, those of other splits, and those that describe the data set.
LAYOUTS = {
    "hub": (
        ["data/train-00000-of-00002.jsonl", "data/train-00001-of-00002.jsonl"],
        ["data/test-00000-of-00001.jsonl", "data/validation-00000-of-00001.jsonl"],
        ["README.md", "dataset_infos.json"],
    ),
    "a split of another name": (["x/train-0-of-1.jsonl"], ["x/unsupervised-0-of-1.jsonl"], []),
    "files": (["train.csv"], ["dev.csv", "test.csv", "train_small.csv"], ["README.md"]),
    "numbered files": (["sst_train_1.csv", "sst_train_2.csv"], ["sst_test_1.csv", "sst_test_2.csv"], []),
    "endings": (["reviews.train"], ["reviews.dev"], []),
    "chinese": (["评论训练集.csv"], ["评论测试集.csv", "评论验证集.csv"], []),
    "folders": (["train/a.csv", "train/b.csv"], ["val/a.csv"], []),
    "save_to_disk": (
        ["train/data-00000-of-00001.jsonl"],
        ["extra/data-00000-of-00001.jsonl"],
        ["dataset_dict.json", "train/state.json", "extra/state.json"],
    ),
}


def lay_out(folder, names, described=()):
    for name in [*names, *described]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        row = f'{{"text": "{name}"}}' if name.endswith(".jsonl") else f"text\n{name}"
        (folder / name).write_text("{}" if name in described else row, encoding="utf-8")


def texts(table):
    return [row["text"] for row in table.rows()]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_training_takes_the_training_split_and_anything_else_is_told_what_to_type(tmp_path, capsys, layout):
    train, others, described = LAYOUTS[layout]
    lay_out(folder := tmp_path / "my [test] set", train + others, described)
    assert texts(open_training_table(folder, ReadOptions())) == train
    assert "took the training split" in capsys.readouterr().err
    with pytest.raises(TuneforkError, match="several splits") as refusal:
        tunefork.read_batches(folder)
    offered = [texts(open_table(typed)) for typed in re.findall(r'"(.*)"', str(refusal.value))]
    assert train in offered
    assert sorted(text for split in offered for text in split) == sorted(train + others)


@pytest.mark.parametrize("layout, pattern", [("hub", "data/*.jsonl"), ("folders", "*/*.csv"), ("endings", "reviews.*")])
def test_a_glob_does_not_merge_splits(tmp_path, cli, layout, pattern):
    train, others, _ = LAYOUTS[layout]
    lay_out(tmp_path, train + others)
    assert "several splits" in cli("convert", tmp_path / pattern, tmp_path / "all.json").err
    assert texts(open_training_table(tmp_path / pattern, ReadOptions())) == train


@pytest.mark.parametrize(
    "names",
    [
        ["contest.csv", "latest.csv", "restraint.csv"],
        ["a.csv", "b.csv", "test_results.csv"],
        ["test_a.csv", "test_b.csv"],
        ["train_en.csv", "train_fr.csv"],
        ["data/train-0-of-2.jsonl", "data/train-1-of-2.jsonl"],
    ],
)
def test_files_of_one_table_are_read_together(tmp_path, names):
    lay_out(tmp_path, names, ["README.md"])
    assert texts(open_table(tmp_path)) == names


@pytest.mark.parametrize(
    "names", [["dev.csv", "test.csv"], ["rows.csv", "test.csv"], ["en/train.csv", "en/test.csv", "fr/train.csv"]]
)
def test_training_refuses_splits_of_which_none_or_several_are_for_it(tmp_path, names):
    lay_out(tmp_path, names)
    with pytest.raises(TuneforkError, match="several splits"):
        open_training_table(tmp_path, ReadOptions())


def test_tuning_takes_the_training_split_for_data_but_not_for_eval(tmp_path, generator_folder):
    lay_out(folder := tmp_path / "set", ["train_1.csv", "train_2.csv", "test.csv"])
    assert tunefork.tune_causal(folder, model=generator_folder, out=tmp_path / "a", steps=1).rows == 2
    with pytest.raises(TuneforkError, match=r"test\.csv"):
        tunefork.tune_causal(folder, eval=folder, model=generator_folder, out=tmp_path / "b", steps=1)
