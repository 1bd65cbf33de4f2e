import itertools
import json
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

import tunefork
from tests.augmentation.rows import ROWS, judge, read
from tests.augmentation.servers import chat_server, completion, rows_for
from tunefork import TuneforkError
from tunefork.augmentation.writers import chat

KEY = "sk-not-a-real-key"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TUNEFORK_API_KEY", KEY)
    with chat_server() as server:
        yield server


@pytest.fixture
def augment(server, tmp_path):
    def run(out="new.csv", rows=ROWS, **options):
        defaults = {"endpoint": server.url, "model": "writer:1b", "classifier": judge}
        return tunefork.augment(rows, out=tmp_path / out, **defaults | options)

    return run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_a_server_writes_and_neither_its_key_nor_its_address_is_stored_or_shown(augment, server, tmp_path, capsys):
    result = augment(per_row=2)
    rows = read(result.out)
    assert Counter(int(row["source_row"]) for row in rows) == dict.fromkeys(range(1, len(ROWS) + 1), 2)
    assert all(judge([row["content"]])[0][row["label"]] > 0.5 and '"' not in row["content"] for row in rows)
    sent = {(path, headers["Authorization"], body["model"]) for path, headers, body in server.requests}
    assert sent == {("/v1/chat/completions", f"Bearer {KEY}", "writer:1b")}
    stored = "".join(file.read_text(encoding="utf-8") for file in tmp_path.rglob("*") if file.is_file())
    assert "writer:1b" in stored and "127.0.0.1" not in stored and KEY not in stored + str(capsys.readouterr())


def test_what_is_meant_for_openai_reaches_no_other_server(augment, server, monkeypatch):
    monkeypatch.delenv("TUNEFORK_API_KEY")
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    augment(endpoint=server.url.removesuffix("/v1"))
    assert {path for path, _, _ in server.requests} == {"/v1/chat/completions"}
    assert not [headers for _, headers, _ in server.requests if "private" in str(headers)]


def test_requests_go_out_together_and_the_order_of_the_replies_does_not_matter(augment, server):
    alone, calls, together = augment("alone.csv", batch_size=1), itertools.count(), threading.Barrier(3, timeout=20)

    def answer(body):
        if 1 <= (number := next(calls)) <= 3:
            together.wait()
            time.sleep(0.1 / number)
        return rows_for(body)

    server.answer = answer
    assert read(augment(batch_size=3).out) == read(alone.out) and not together.broken


def test_a_busy_or_failing_server_is_asked_again(augment, server):
    whole, statuses = augment("whole.csv"), itertools.cycle([429, 500, 503, 200])
    server.answer = lambda body: rows_for(body) if (status := next(statuses)) == 200 else (status, {})
    assert read(augment(batch_size=1).out) == read(whole.out)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ((401, {"error": {"message": f"Incorrect key: {KEY}"}}), r"(?s)401.*Incorrect key: \*\*\*.*TUNEFORK_API_KEY"),
        ((404, {"error": {"message": "no such model"}}), r"(?s)'writer:1b'.*no such model.*model="),
        ((503, {}), "answered 503"),
        ((307, {}), "another address"),
        ((200, {"status": "ok"}), "not a chat completion"),
    ],
)
def test_a_failure_is_named_and_going_on_pays_for_nothing_twice(augment, server, tmp_path, failure, message):
    whole, needed, calls = augment("whole.csv"), len(server.requests), itertools.count()
    server.answer = lambda body: rows_for(body) if next(calls) < 4 else failure
    with pytest.raises(TuneforkError, match=message) as caught:
        augment()
    assert "replies so far are kept" in str(caught.value) and not (tmp_path / "new.csv").exists()
    assert {path for path, _, _ in server.requests} == {"/v1/chat/completions"}
    server.answer, server.requests = rows_for, []
    assert read(augment(resume=True).out) == read(whole.out) and len(server.requests) == needed - 4


def test_a_server_that_is_down_or_silent_is_refused_before_any_other_work(augment, server, tmp_path, monkeypatch):
    monkeypatch.setattr(chat, "RETRIES", 0)
    with pytest.raises(TuneforkError, match=r"cannot reach the server at http://127\.0\.0\.1"):
        augment(endpoint=f"http://127.0.0.1:{free_port()}/v1")
    server.answer = lambda body: time.sleep(0.5) or rows_for(body)
    with pytest.raises(TuneforkError, match=r"(?s)no reply in 0\.05 seconds.*timeout="):
        augment(timeout=0.05)
    assert not list(tmp_path.iterdir())


def test_a_model_that_reasons_gets_room_and_a_parameter_that_is_refused_is_left_out(augment, server):
    def answer(body):
        if "temperature" in body:
            return 400, {"error": {"message": "unsupported", "param": "temperature"}}
        return rows_for(body) if body["max_tokens"] > 1000 else completion("<think>\n- hm", "length")

    server.answer = answer
    assert augment().rows == len(ROWS)
    server.answer = lambda body: completion("", "length")
    with pytest.raises(TuneforkError, match="before it wrote a row"):
        augment("other.csv")
    server.answer = lambda body: completion("")
    with pytest.raises(TuneforkError, match="held no rows"):
        augment("other.csv")


def test_nothing_is_sent_unless_the_call_itself_names_the_server(augment, server, tmp_path):
    first, server.requests = augment(), []
    assert augment(endpoint=None, resume=True) == first
    with pytest.raises(TuneforkError, match="Give endpoint= again"):
        augment("more.csv", endpoint=None, work_dir=first.work_dir)
    (tmp_path / "theirs.toml").write_text(f'endpoint = "{server.url}"', encoding="utf-8")
    with pytest.raises(TuneforkError, match="names an endpoint"):
        augment("other.csv", endpoint=None, config=tmp_path / "theirs.toml")
    assert not server.requests
    more = augment("more.csv", work_dir=first.work_dir, model="writer:8b")
    assert more.rows == len(ROWS) and {body["model"] for _, _, body in server.requests} == {"writer:8b"}
    assert "writer:8b" in Path(more.report).read_text(encoding="utf-8") and more.review != first.review


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, "needs model="),
        ({"steps": 3}, "steps= is for a model on this machine"),
        ({"endpoint": "localhost:11434"}, "plain address"),
        ({"endpoint": f"http://me:{KEY}@127.0.0.1:1/v1"}, "plain address"),
    ],
)
def test_a_call_that_cannot_work_is_refused(augment, options, message):
    with pytest.raises(TuneforkError, match=message) as caught:
        augment(**options)
    assert KEY not in str(caught.value)


def test_descriptions_and_unlabelled_texts_reach_the_writer_and_a_label_without_rows_gets_some(augment, server):
    positive = [row for row in ROWS if row["label"] == "positive"][:3]
    labels = [{"label": "negative", "description": "They hated it"}, {"label": "positive", "description": "Praise"}]
    result = augment(rows=positive, labels=labels, unlabelled=["what a great evening", "no opinion at all"], per_row=2)
    assert result.by_label == {"negative": 6, "positive": 6}
    assert {int(row["source_row"]) for row in read(result.out) if row["label"] == "negative"} == {0}
    prompts = json.dumps([body["messages"] for _, _, body in server.requests])
    assert "They hated it" in prompts and "Praise" in prompts
    assert "what a great evening" in prompts and "no opinion" not in prompts


@pytest.mark.hub
def test_a_real_server_writes_rows(tmp_path):
    model, port = "HuggingFaceTB/SmolLM2-135M-Instruct", free_port()
    command = [
        sys.executable,
        "-m",
        "transformers.cli.transformers",
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    texts = {
        "food": ["The soup was cold.", "I loved the pizza.", "My food was too salty."],
        "weather": ["It will rain today.", "Is it sunny outside?", "The weather is windy."],
    }

    def by_keyword(texts):
        return [0.9 if any(word in text.lower() for word in ("weather", "rain", "sun")) else 0.1 for text in texts]

    rows = [{"text": text, "label": label} for label, some in texts.items() for text in some]
    options = {"classifier": by_keyword, "label_map": "food=0,weather=1", "effort": 3, "batch_size": 1}
    with (
        (tmp_path / "log").open("wb") as log,
        subprocess.Popen([*command, "--dtype", "float32"], stdout=log, stderr=log) as process,
    ):
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            endpoint = f"http://127.0.0.1:{port}/v1"
            result = tunefork.augment(rows, out=tmp_path / "new.csv", endpoint=endpoint, model=model, **options)
        finally:
            process.kill()
    new = read(result.out)
    assert 0 < len(new) == result.rows <= result.sampled
    assert not [row for row in new if row["text"][0] in "-\"'" or any(row["text"] in some for some in texts.values())]
