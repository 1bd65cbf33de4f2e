"""Folders whose names are data, and ZIP archives."""

import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tunefork
from tunefork import TuneforkError
from tunefork.data.checksums import table_checksum
from tunefork.data.options import ReadOptions
from tunefork.data.reading import open_table, open_training_table


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def pairs(table):
    return [(row["label"], row["text"]) for row in table.rows()]


@pytest.fixture(params=["folder", "zip"])
def saved(request, tmp_path):
    def save_as(files):
        folder = save(tmp_path / "data", files)
        return folder if request.param == "folder" else tmp_path / shutil.make_archive(folder, "zip", tmp_path, "data")

    return save_as


def test_each_file_is_one_row_labelled_by_its_folder(saved, capsys):
    files = {"bus/10.txt": "Late.\r\nAgain.\r\n", "bus/9.TXT": "a,b\n1,2\n", "bus/.DS_Store": b"\0", "bus/0.txt": ""}
    files |= {
        "train/test_1.txt": "Full.",
        "license/license fee": "Due.",
        "license/scan.pdf": "%PDF-",
        "README.md": "Hi",
    }
    table = open_table(saved(files))
    assert pairs(table) == [("bus", "a,b\n1,2"), ("bus", "Late.\nAgain."), ("license", "Due."), ("train", "Full.")]
    assert table.skipped == 1
    assert "data: left out 'license/scan.pdf'" in capsys.readouterr().err


def test_label_folders_below_splits_are_never_read_as_one_table(saved):
    labels = ("neg", "pos", "unsup")
    files = {
        f"{split}/{label}/{n}.txt": f"{split} {n}" for split in ("train", "test") for label in labels for n in "12"
    }
    data = saved(files | {"train/urls_pos.txt": "an address"})
    trained = pairs(open_training_table(data, ReadOptions()))
    assert trained == [(label, f"train {n}") for label in ("neg", "pos", None) for n in "12"]
    with pytest.raises(TuneforkError, match="several splits") as refusal:
        open_table(data)
    advised = refusal.value.details[1].strip(' "')
    assert advised.startswith(str(data))
    assert pairs(open_table(advised))[0] == ("neg", "test 1")


def test_short_documents_in_a_code_page_are_guessed_together(tmp_path):
    texts = ["Obsługa była miła, ale zupa zimna i za słona", "Świetne jedzenie, wrócę z pewnością", "zł", "Łódź"]
    files = {f"{n % 2}/{n}.txt": text.encode("cp1250") for n, text in enumerate(texts)} | {"1/5.txt": "żółć"}
    assert {text for _, text in pairs(open_table(save(tmp_path, files)))} == {*texts, "żółć"}


def test_a_glob_over_all_the_label_folders_is_read_as_their_folder_is(tmp_path):
    files = {"a/1.txt": "One.\nTwo.\n", "a/desktop.ini": "[Shell]", "b/re v1.2 final": "Three.\n", "LICENSE": "MIT"}
    assert pairs(open_table(save(tmp_path, files) / "*" / "*")) == [("a", "One.\nTwo."), ("b", "Three.")]


def test_any_other_glob_reads_lines_and_labels_them_if_each_is_a_file(tmp_path):
    save(tmp_path, {"a/1.txt": "One.\n", "b/2.txt": "Three.\n"})
    assert pairs(open_table(tmp_path / "*" / "*.txt")) == [("a", "One."), ("b", "Three.")]
    save(tmp_path, {"a/1.txt": "One.\nTwo.\n"})
    assert len(list(open_table(tmp_path / "*" / "*.txt").rows())) == 3
    assert len(list(open_table(tmp_path, ReadOptions(format="text")).rows())) == 3
    assert pairs(open_table(tmp_path / "*" / "*.txt", ReadOptions(format="documents")))[0] == ("a", "One.\nTwo.")


@pytest.mark.parametrize("content", ['{"text": "One.", "label": "x"}\n' * 2, "text\tlabel\n" + "One.\tx\n" * 2])
def test_tables_without_an_ending_are_not_taken_for_documents(tmp_path, content):
    assert pairs(open_table(save(tmp_path, {"AA/wiki_00": content, "AB/wiki_00": content}))) == [("x", "One.")] * 4


def test_the_glob_that_is_advised_reaches_the_files(tmp_path):
    with pytest.raises(TuneforkError, match="no data files") as refusal:
        open_table(save(tmp_path, {"a/old/1.csv": "text,label\nOne.,x\n"}))
    assert pairs(open_table(refusal.value.details[0].split('"')[1])) == [("x", "One.")]


@pytest.mark.parametrize("pattern", ["", "*/*"])
@pytest.mark.parametrize(
    "column, values", [("label", ["test", "train"]), ("license", ["gpl", "mit"]), ("_file", ["a.csv", "b.csv"])]
)
def test_a_partition_may_be_named_like_a_split_or_a_file(tmp_path, pattern, column, values):
    rows = [{"text": f"About {value}.", column: value} for value in values]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path, partition_cols=[column])
    assert list(open_training_table(tmp_path / pattern, ReadOptions()).rows()) == rows


def test_a_table_beside_folders_of_text_is_still_what_is_read(tmp_path):
    save(tmp_path, {"rows.csv": "text,label\nFine.,good\n"} | {f"{a}/{n}.txt": "Old." for a in "ab" for n in range(3)})
    assert pairs(open_table(tmp_path)) == [("good", "Fine.")]


def test_renaming_a_label_folder_changes_the_checksum(tmp_path):
    before = table_checksum(open_table(save(tmp_path, {"a/1.txt": "One.", "b/2.txt": "Two."})), None)
    (tmp_path / "b").rename(tmp_path / "c")
    assert table_checksum(open_table(tmp_path), None) != before


@pytest.mark.parametrize("pattern", ["", "*/*/*.parquet"])
def test_the_columns_of_a_partitioned_table_come_back(tmp_path, pattern):
    rows = [
        {"text": "One.", "label": "a/b 好", "year": 2023},
        {"text": "Two.", "label": "007", "year": 2024},
        {"text": "Three.", "label": None, "year": None},
        {"text": "Four.", "label": "train", "year": 2024},
    ]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path / "lr=1", partition_cols=["label", "year"])
    save(tmp_path / "lr=1", {"_SUCCESS": ""})
    if pattern:
        shutil.move(tmp_path / "lr=1" / "label=train", tmp_path / "lr=1" / "label=bus")
        rows[3]["label"] = "bus"
    read = [row for batch in tunefork.read_batches(tmp_path / "lr=1" / pattern) for row in batch.to_pylist()]
    assert sorted(read, key=str) == sorted(rows, key=str)


def test_partitions_that_are_splits_stay_apart(tmp_path):
    rows = [{"text": f"{split} row", "split": split, "label": 1} for split in ("train", "test")]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path, partition_cols=["split", "label"])
    assert pairs(open_training_table(tmp_path, ReadOptions())) == [(1, "train row")]
    with pytest.raises(TuneforkError, match="several splits"):
        open_table(tmp_path)


def test_an_archive_is_the_input_and_its_files_go_by_its_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("rows.jsonl", '{"text": "One."}\n{broken\n')
        archive.writestr("rows.csv", "text\nOne.\n")
    assert open_table(tmp_path / "a.zip" / "*.csv").paths == [tmp_path / "a.zip"]
    with pytest.raises(TuneforkError, match=r"a\.zip.rows\.jsonl, line 2"):
        open_table(tmp_path / "a.zip" / "rows.jsonl")


def test_names_in_an_archive_from_a_chinese_windows_are_read(tmp_path):
    labels = ["体育新闻", "财经新闻", "娱乐新闻"]
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for number in range(3):
            archive.writestr(f"label__{number}/1.txt", "One.")
    content = (tmp_path / "a.zip").read_bytes()
    for number, label in enumerate(labels):
        content = content.replace(f"label__{number}".encode(), label.encode("gbk"))
    assert {label for label, _ in pairs(open_table(save(tmp_path, {"a.zip": content}) / "a.zip"))} == {*labels}


def test_a_damaged_archive_is_refused(table_of):
    with pytest.raises(TuneforkError, match=r"cannot unpack .*a\.zip"):
        table_of("a.zip", b"PK\x03\x04 cut short")
