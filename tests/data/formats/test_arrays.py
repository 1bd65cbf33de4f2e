import array
import collections
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests import tiny
from tunefork import TuneforkError

IDS = [[5, 300, 7], [8, 9, 32004]]
ROWS = [{"input_ids": ids} for ids in IDS]
OBJECTS = {
    "lists": IDS,
    "tuples": [tuple(ids) for ids in IDS],
    "dicts": ROWS,
    "columns": {"input_ids": IDS},
    "ordered columns": collections.OrderedDict(input_ids=np.array(IDS)),
    "default dict": collections.defaultdict(list, input_ids=IDS),
    "matrix": np.array(IDS, np.uint16),
    "big-endian fortran matrix": np.asfortranarray(np.array(IDS, ">i4")),
    "arrays": [np.array(ids) for ids in IDS],
    "numpy scalars": [list(np.array(ids)) for ids in IDS],
    "object array": np.array(IDS, object),
    "standard arrays": [array.array("i", ids) for ids in IDS],
    "tensor": torch.tensor(IDS),
    "views of one tensor": list(torch.tensor(IDS, dtype=torch.int32)),
    "transposed tensor": torch.tensor(IDS).T.contiguous().T,
    "unsigned tensor": torch.tensor(IDS).to(torch.uint16 if torch.__version__ >= "2.5" else torch.int16),
    "dicts of tensors": [{"input_ids": torch.tensor(ids)} for ids in IDS],
}


def saved(save, *objects, **named):
    file = io.BytesIO()
    save(file, *objects, **named)
    return file.getvalue()


def torch_saved(value, **options):
    return saved(lambda file: torch.save(value, file, **options))


SAVERS = {
    "protocol 2": lambda value: pickle.dumps(value, 2),
    "protocol 4": lambda value: pickle.dumps(value, 4),
    "protocol 5": lambda value: pickle.dumps(value, 5),
    "torch": torch_saved,
    "old torch": lambda value: torch_saved(value, _use_new_zipfile_serialization=False),
}


@pytest.mark.parametrize("saver", SAVERS)
@pytest.mark.parametrize("kind", OBJECTS)
def test_rows_of_ids_load_however_they_were_pickled(rows_of, kind, saver):
    assert rows_of("rows.bin", SAVERS[saver](OBJECTS[kind])) == ROWS


@pytest.mark.parametrize("tensors", [None, "pt", "np"])
def test_a_saved_tokenizer_output_keeps_its_mask(rows_of, tensors):
    encoded = tiny.word_tokenizer()(["good", "a very good film"], padding=True, return_tensors=tensors)
    rows = rows_of("rows.pkl", pickle.dumps(encoded))
    for name in ("input_ids", "attention_mask"):
        assert [row[name] for row in rows] == np.asarray(encoded[name]).tolist()


@pytest.mark.parametrize(
    "content",
    [
        saved(np.save, np.array(IDS, np.int32)),
        saved(np.save, np.asfortranarray(IDS)),
        saved(np.save, np.array(IDS, object)),
        saved(np.save, {"input_ids": IDS}),
        saved(np.savez, np.array(IDS)),
        saved(np.savez, *IDS),
        saved(np.savez_compressed, input_ids=np.array(IDS)),
        b"".join(pickle.dumps(row) for row in ROWS),
        b"".join(pickle.dumps([ids]) for ids in IDS),
    ],
    ids=range(9),
)
def test_numpy_files_and_pickles_in_a_row_load(rows_of, content):
    assert rows_of("rows", content) == ROWS


def test_rows_of_different_lengths_load_from_an_object_array(rows_of):
    ragged = np.array([np.array([1, 2]), np.array([3])], object)
    assert rows_of("a.npy", saved(np.save, ragged)) == [{"input_ids": [1, 2]}, {"input_ids": [3]}]


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    "wrap",
    [
        pickle.dumps,
        torch_saved,
        lambda call: saved(np.save, np.array([call], object)),
        lambda call: saved(np.savez, input_ids=np.array([call], object)),
        lambda call: pickle.dumps(Call(torch.storage._load_from_bytes, pickle.dumps(call))),
    ],
)
def test_code_in_a_file_is_refused_and_never_runs(rows_of, tmp_path, wrap):
    with pytest.raises(TuneforkError, match=r"needs '_?io\.open' to load"):
        rows_of("rows", wrap(Call(open, str(tmp_path / "ran"), "w")))
    assert not (tmp_path / "ran").exists()


def list_in_itself():
    rows = []
    rows.append(rows)
    return rows


@pytest.mark.parametrize(
    "value",
    [
        list_in_itself(),
        Call(np.ndarray, (1,), np.dtype("O"), b"pointer!"),
        Call(torch._utils._rebuild_tensor_v2, torch.tensor([1, 2])._typed_storage(), 0, (9, 9), (9, 1), False, {}),
        torch.tensor([1]).expand(10**6, 10**6),
        (torch.tensor(IDS), torch.tensor([0, 1])),
        {"input_ids": IDS, "label": [1]},
        42,
    ],
    ids=range(7),
)
def test_what_is_not_rows_is_refused(rows_of, value):
    with pytest.raises(TuneforkError, match=r"rows\.pt"):
        rows_of("rows.pt", torch_saved(value))


@pytest.mark.parametrize("content", [pickle.dumps(IDS), torch_saved(IDS), saved(np.save, IDS)], ids=range(3))
def test_a_file_cut_short_is_refused(rows_of, content):
    with pytest.raises(TuneforkError, match="cut short"):
        rows_of("rows.pt", content[:-9])


def test_tensors_are_read_without_importing_torch_or_numba(tmp_path):
    torch.save(torch.tensor(IDS), tmp_path / "a.pt")
    script = "import sys, tunefork; print(tunefork.peek(sys.argv[1]).rows, {'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.pt"], text=True).split() == [
        "2",
        "set()",
    ]
