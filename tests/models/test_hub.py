"""Models by name, from a Hub of our own on loopback, and then with each kind of dead network."""

import errno
import hashlib
import http.server
import json
import shutil
import socket
import sys
import threading
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import tunefork
from tests import tiny
from tests.embedding import folders
from tunefork.models.loading import hub, load, load_tokenizer, model_checksum
from tunefork.runs.resuming import Stream
from tunefork.training.step import Stepper

CPU = torch.device("cpu")
TEXTS = ["the film was good", "bad end"]


class Answers(http.server.BaseHTTPRequestHandler):
    """The Hub's route to a model's files. A model is a folder for each commit, and `server.refusals` come first."""

    def do_GET(self):
        self.server.asked.append(self.path)
        words = self.path.partition("?")[0].strip("/").split("/")
        versions = sorted(self.server.root.glob(f"{words[1]}/*"))
        wanted = words[3] if len(words) > 3 and words[3] != "main" else None
        wanted = self.server.tags.get(wanted, wanted)
        folder = next((found for found in reversed(versions) if wanted in (None, found.name)), None)
        file, content = folder and folder.joinpath(*words[4:]), b""
        if self.server.refusals:
            status, headers = self.server.refusals.pop()
        elif self.command == "GET" and words[-1] in self.server.content_refusals:
            status, headers = self.server.content_refusals.pop(words[-1]), {}
        elif words[0] == "api":
            status, headers = 404, {}
        elif folder is None:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound" if versions else "RepoNotFound"}
        elif file.is_file():
            status, content = 200, file.read_bytes()
            headers = {"X-Repo-Commit": folder.name, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
        else:
            status, headers = 404, {"X-Repo-Commit": folder.name, "X-Error-Code": "EntryNotFound"}
        self.send_response(status)
        for header in () if self.server.is_mirror and status == 404 else headers.items():
            self.send_header(*header)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


def version(root, name, number=1):
    return root / name / (str(number) * 40)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root, words = tmp_path_factory.mktemp("hub"), tiny.word_tokenizer()
    model = tiny.causal(vocabulary=len(words))
    model.generation_config.eos_token_id = [3, 4]
    tiny.save(version(root, "causal"), model, words)
    torch.save(model.state_dict(), version(root, "causal") / "pytorch_model.bin")
    shutil.copytree(version(root, "causal"), version(root, "pickled"), ignore=lambda *_: ["model.safetensors"])
    model.save_pretrained(version(root, "shards"), max_shard_size="30KB")
    words.save_pretrained(version(root, "shards"))
    model.name_or_path = "we/causal"
    tiny.with_lora(model).save_pretrained(version(root, "adapters"), save_embedding_layers=False)
    folders.plain_folder(version(root, "encoder"))
    layers = [("Dense", {"in_features": 32, "out_features": 3}), ("Normalize", None)]
    for name, inside in [("sentences", ""), ("nested", "0_BERT")]:
        folder = folders.sentence_folder(version(root, name), {"pooling_mode": "cls"}, layers, inside=inside)
        dense = {"linear.weight": torch.randn(3, 32) / 6, "linear.bias": torch.zeros(3)}
        safetensors.torch.save_file(dense, folder / "2_Dense" / "model.safetensors")
    return root


class Network:
    """`tries` are the connections that were attempted since it went down."""

    def __init__(self, monkeypatch, server):
        self.monkeypatch, self.server, self.tries = monkeypatch, server, []
        self.silent = socket.create_server(("127.0.0.1", 0))
        self._point_at(server.server_port)

    def _point_at(self, port):
        constants, endpoint = huggingface_hub.constants, f"http://127.0.0.1:{port}"
        self.monkeypatch.setenv("HF_ENDPOINT", endpoint)
        self.monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        self.monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        self.monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
        self.monkeypatch.setattr(transformers.utils.hub, "_hf_api", None, raising=False)

    def fail_as_for_a_new_process(self):
        """In which `huggingface_hub` makes a request of its own, even when it is told to use only its cache."""
        self.fail()
        self.monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
        self.monkeypatch.setattr(huggingface_hub.constants, "AGENT_HARNESSES_PATH", "", raising=False)
        if detection := sys.modules.get("huggingface_hub.utils._detect_agent"):
            self.monkeypatch.setattr(detection, "_registry", None, raising=False)

    def fail(self, how="refuses"):
        look_up = socket.getaddrinfo

        def counted(host, *args, **kwargs):
            self.tries.append(host)
            if how == "look-up fails":
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            return look_up(host, *args, **kwargs)

        self._point_at(self.silent.getsockname()[1])
        if how == "refuses":
            self.silent.close()
        self.monkeypatch.setattr(socket, "getaddrinfo", counted)
        self.monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1.0)
        self.monkeypatch.setattr(hub, "SECONDS_TO_ANSWER_IF_CACHED", 1.0)


@pytest.fixture
def network(published, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answers) as server:
        server.root, server.asked, server.refusals, server.is_mirror = published, [], [], False
        server.tags = {"v1": "1" * 40}
        server.content_refusals = {}  # a status by a file's name, given once
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        found = Network(monkeypatch, server)
        yield found
        found.silent.close()
        server.shutdown()


def vectors(model):
    return np.asarray(tunefork.embed(TEXTS, model=model, device="cpu").output)


@pytest.mark.parametrize("name", ["causal", "pickled", "shards", "adapters"])
@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_that_was_used_once_loads_without_a_connection(network, published, name, is_mirror):
    network.server.is_mirror = is_mirror
    load(f"we/{name}", "causal", CPU)
    assert name == "pickled" or not any("pytorch_model.bin" in path for path in network.server.asked)
    network.fail_as_for_a_new_process()
    found, expected = (load(source, "causal", CPU) for source in (f"we/{name}", version(published, name)))
    ids = found.tokenizer(TEXTS[0], return_tensors="pt").input_ids
    assert ids.tolist() == [tiny.word_tokenizer()(TEXTS[0]).input_ids]
    assert torch.equal(found.model(ids).logits, expected.model(ids).logits)
    assert found.model.generation_config.eos_token_id == [3, 4]
    assert found.model.name_or_path == ("we/causal" if name == "adapters" else f"we/{name}")
    assert not network.tries


@pytest.mark.parametrize("name", ["encoder", "sentences", "nested"])
@pytest.mark.parametrize("is_mirror", [False, True])
def test_an_embedding_model_that_was_used_once_needs_no_connection(network, published, capsys, name, is_mirror):
    network.server.is_mirror = is_mirror
    vectors(f"we/{name}")
    network.fail_as_for_a_new_process()
    np.testing.assert_array_equal(vectors(f"we/{name}"), vectors(version(published, name)))
    assert not network.tries and "does not say" not in capsys.readouterr().err


@pytest.mark.parametrize("how", ["refuses", "hangs", "look-up fails"])
def test_a_missing_model_gets_one_try_and_one_message(network, cli, tmp_path, how):
    network.fail(how)
    (tmp_path / "rows.txt").write_text("good\n", encoding="utf-8")
    failed = cli(
        "embed", tmp_path / "rows.txt", "--model", "we/encoder", "--out", tmp_path / "v.npy", "--device", "cpu"
    )
    assert failed.code == 2 and failed.err.count("error:") == 1 and len(network.tries) == 1
    assert (
        "'we/encoder': there is no such folder, and it is not in the cache\n  The Hub cannot be reached" in failed.err
    )


def test_a_name_that_the_hub_lacks_and_offline_mode_are_told_apart(network, monkeypatch):
    for network.server.is_mirror in (False, True):
        with pytest.raises(tunefork.TuneforkError, match="The Hub has no such model"):
            load("we/nothing", "causal", CPU)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(tunefork.TuneforkError, match="HF_HUB_OFFLINE is set"):
        load("we/causal", "causal", CPU)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_busy_hub_is_asked_again(network, published, monkeypatch, status, is_cached):
    if is_cached:
        cache_as_transformers_does("we/sentences")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    network.server.refusals = [(status, {})] * 3
    np.testing.assert_array_equal(vectors("we/sentences"), vectors(version(published, "sentences")))


@pytest.mark.parametrize("status", [429, 503])
def test_a_file_whose_content_is_refused_once_is_asked_for_again(network, published, monkeypatch, status):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    network.server.content_refusals = dict.fromkeys(["config.json", "model.safetensors", "tokenizer.json"], status)
    np.testing.assert_array_equal(vectors("we/sentences"), vectors(version(published, "sentences")))
    assert not network.server.content_refusals


@pytest.mark.parametrize(
    ("headers", "advice"),
    [
        ({"X-Error-Code": "GatedRepo"}, "gated.\n.*Ask for access at http://127.0.0.1:[0-9]+/we/causal,"),
        ({"X-Error-Message": "Enable gated repositories."}, "Enable gated repositories.\n.*rights of your token"),
    ],
)
def test_a_model_that_is_withheld_gets_the_advice_that_helps(network, headers, advice):
    network.server.refusals = [(403, headers)] * 10
    with pytest.raises(tunefork.TuneforkError, match=advice):
        load("we/causal", "causal", CPU)


@pytest.mark.parametrize("refusals", [{}, {"vocab.txt": 503}])
def test_a_tokenizer_with_files_of_its_own_is_downloaded(network, tmp_path, monkeypatch, refusals):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    network.server.content_refusals = dict(refusals)
    network.server.root, folder = tmp_path / "hub", version(tmp_path / "hub", "old")
    tiny.config("bert", 7).save_pretrained(folder)
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nus\nthem\n", encoding="utf-8")
    assert load_tokenizer("we/old")("them us").input_ids == [2, 6, 5, 3]


@pytest.mark.parametrize("name", ["shards", "adapters", "nested"])
def test_a_checksum_downloads_the_weights_and_equals_that_of_their_folder(network, published, name):
    assert model_checksum(f"we/{name}") == model_checksum(version(published, name))


def cache_as_transformers_does(name):
    for file in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        huggingface_hub.hf_hub_download(name, file)


def test_the_pooling_of_a_model_that_transformers_cached_is_fetched(network, published):
    cache_as_transformers_does("we/sentences")
    np.testing.assert_array_equal(vectors("we/sentences"), vectors(version(published, "sentences")))


def test_the_hub_is_asked_once_whether_a_cached_model_has_a_pooling(network):
    cache_as_transformers_does("we/encoder")
    vectors("we/encoder"), vectors("we/encoder")
    assert sum(path.endswith("/modules.json") for path in network.server.asked) == 1


def test_where_the_hub_cannot_say_that_the_model_is_refused_and_its_cached_folder_named(network, published):
    cache_as_transformers_does("we/encoder")
    network.fail("hangs")
    with pytest.raises(tunefork.TuneforkError, match=r"does not say whether we/encoder has a modules\.json") as refusal:
        vectors("we/encoder")
    folder = str(refusal.value).partition("their folder: ")[2]
    np.testing.assert_array_equal(vectors(folder), vectors(version(published, "encoder")))
    assert len(network.tries) == 1


def test_a_cache_that_cannot_be_written_gives_no_vectors_without_the_pooling(network, monkeypatch):
    def refuse(*args, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    cache_as_transformers_does("we/sentences")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(tunefork.TuneforkError, match="The cache cannot be written"):
        vectors("we/sentences")


def test_a_model_in_memory_needs_neither_the_cache_nor_the_hub(network):
    network.fail()
    model = folders.encoder()
    model.name_or_path = "we/encoder"
    assert tunefork.embed(TEXTS, model=model, tokenizer=tiny.word_tokenizer(), device="cpu").rows == 2


def test_a_cache_with_only_the_config_is_completed_from_the_same_commit(network, tmp_path):
    root, words = tmp_path / "hub", tiny.word_tokenizer()
    network.server.root, first = root, tiny.causal(vocabulary=len(words))
    tiny.save(version(root, "changing"), first, words)
    huggingface_hub.hf_hub_download("we/changing", "config.json")
    tiny.save(version(root, "changing", 2), tiny.causal(vocabulary=len(words), seed=1), words)
    assert torch.equal(load("we/changing", "causal", CPU).model.lm_head.weight, first.lm_head.weight)


@pytest.mark.parametrize("cached", ["tokenizer.json", "tokenizer_config.json"])
def test_half_of_a_tokenizer_in_the_cache_is_completed(network, tmp_path, cached):
    """Either half loads alone: one lowers the case, and the other knows only the added tokens."""
    network.server.root = tmp_path / "hub"
    folder, tokens = version(tmp_path / "hub", "cased"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "us", "US"]
    transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    tiny.config("bert", 9).save_pretrained(folder)
    added = {str(number): {"content": f"<{number}>", "special": False} for number in (7, 8)}
    folders.write_json(folder / "tokenizer_config.json", {"do_lower_case": False, "added_tokens_decoder": added})
    for file in ("config.json", cached):
        huggingface_hub.hf_hub_download("we/cased", file)
    assert load_tokenizer("we/cased")("US us").input_ids == [2, 6, 5, 3]


def test_the_hub_is_asked_once_about_a_tokenizer_that_has_no_config(network, published, tmp_path):
    network.server.root = tmp_path / "hub"
    shutil.copytree(published / "encoder", tmp_path / "hub" / "bare", ignore=lambda *_: ["tokenizer_config.json"])
    for file in ("config.json", "tokenizer.json"):
        huggingface_hub.hf_hub_download("we/bare", file)
    load_tokenizer("we/bare"), load_tokenizer("we/bare")
    assert sum(path.endswith("/tokenizer_config.json") for path in network.server.asked) == 1


def test_a_cache_without_the_weights_is_named_as_partial(network):
    transformers.AutoConfig.from_pretrained("we/causal")
    network.fail()
    with pytest.raises(tunefork.TuneforkError, match="the cache holds only part of it"):
        load("we/causal", "causal", CPU)


@pytest.fixture
def revised(network, tmp_path):
    """The folders of two commits of we/lm. The tag v1 is the first, and main the second."""
    network.server.root, words = tmp_path / "hub", tiny.word_tokenizer()
    places = [version(network.server.root, "lm", number) for number in (1, 2)]
    return [tiny.save(place, tiny.causal(vocabulary=len(words), seed=n), words) for n, place in enumerate(places)]


def perplexity(model, **options):
    return tunefork.score(TEXTS, model=model, **options).perplexity


def move_main(folder):
    """As `hf download` does, once the branch is at the commit in `folder`."""
    for file in folder.iterdir():
        found = huggingface_hub.hf_hub_download("we/lm", file.name, revision=folder.name)
    refs = Path(found).parents[2] / "refs"
    refs.mkdir(exist_ok=True)
    (refs / "main").write_text(folder.name)


def test_a_name_with_a_tag_or_a_commit_loads_that_revision_and_then_needs_no_network(network, revised):
    old, new = map(perplexity, revised)
    names = {"we/lm@v1": old, "we/lm": new, f"we/lm@{'1' * 40}": old, "we/lm@main": new}
    assert old != new and {name: perplexity(name) for name in names} == names
    network.fail()
    assert {name: perplexity(name) for name in names} == names
    assert not network.tries


def test_a_tokenizer_takes_a_revision(revised):
    tiny.spelling_tokenizer().save_pretrained(revised[0])
    assert len(load_tokenizer("we/lm@v1")) == len(tiny.spelling_tokenizer()) != len(load_tokenizer("we/lm"))


def test_a_revision_that_the_hub_lacks_is_named(revised):
    with pytest.raises(tunefork.TuneforkError, match="no revision 'v9'"):
        perplexity("we/lm@v9")


def test_a_folder_with_an_at_sign_stays_a_folder_and_a_folder_takes_no_revision(network, revised, monkeypatch):
    monkeypatch.chdir(revised[0].parent)
    shutil.copytree(revised[1], "we/lm@v1")
    shutil.copytree(revised[1], "plain")
    assert perplexity("we/lm@v1") == perplexity(revised[1])
    with pytest.raises(tunefork.TuneforkError, match="Only a Hub name takes a @REVISION"):
        perplexity("plain@v1")
    assert not network.server.asked


def test_adapters_load_on_the_revision_that_they_name(revised, tmp_path):
    model = tiny.with_lora(transformers.AutoModelForCausalLM.from_pretrained(revised[0]), task_type="CAUSAL_LM")
    model.active_peft_config.base_model_name_or_path, model.active_peft_config.revision = "we/lm", "v1"
    model.save_pretrained(tmp_path / "adapters", save_embedding_layers=False)
    assert perplexity(tmp_path / "adapters") == pytest.approx(perplexity(model, tokenizer=revised[0]), rel=1e-5)


@pytest.mark.parametrize("keeps_cache", [True, False])
def test_a_run_resumes_on_its_commit_after_the_branch_has_moved(revised, tmp_path, monkeypatch, keeps_cache):
    options, out = {"steps": 2, "save_every": 1, "lora": 2, "resume": True}, tmp_path / "run"
    tunefork.tune_causal(TEXTS, model=revised[0], out=tmp_path / "whole", **options)
    move_main(revised[0])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "__call__", lambda *args, step=Stepper.__call__: 1 / 0 if args[1] == 2 else step(*args))
        tunefork.tune_causal(TEXTS, model="we/lm", out=out, **options)
    if not keeps_cache:
        shutil.rmtree(tmp_path / "cache")
    move_main(revised[1])
    tunefork.tune_causal(TEXTS, model="we/lm", out=out, **options)
    assert json.loads((out / "tunefork.json").read_bytes())["commits"] == {"we/lm": "1" * 40}
    saved = json.loads((out / "adapter_config.json").read_bytes())
    assert (saved["base_model_name_or_path"], saved["revision"]) == ("we/lm", "1" * 40)
    assert perplexity(out) == perplexity(tmp_path / "whole")
    assert perplexity("we/lm") == perplexity(revised[1])


def test_a_stream_resumes_on_its_commit_after_the_branch_has_moved(revised, tmp_path, monkeypatch):
    options = {"out": tmp_path / "scores.jsonl", "resume": True}
    move_main(revised[0])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stream, "finish", lambda *_: 1 / 0)
        perplexity("we/lm", **options)
    move_main(revised[1])
    assert perplexity("we/lm", **options) == perplexity(revised[0])
    assert perplexity("we/lm", out=options["out"]) == perplexity(revised[1])
