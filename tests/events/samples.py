"""Small documents, and untrained extractors for them."""

import re
from dataclasses import replace
from pathlib import Path

import transformers

from tests import tiny
from tunefork.events.actions import annotate, learn_schema
from tunefork.events.design import basic_design, full_design
from tunefork.events.documents import Event
from tunefork.events.extractor import Extractor
from tunefork.events.inputs import learn_lexicon
from tunefork.events.standoff import Lines
from tunefork.models.loading import load

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "events"


def files(marked, *events, more=""):
    """The .txt, .a1 and .a2 of "[Protein IL-2] {Binding binds}": entities in [], other spans in {}, as T1, T2...

    An event is written as "T2 Theme:T1", and is numbered by its place.
    """
    text, lines, types = "", {"[": "", "{": ""}, {}
    for plain, bracket, kind, words in re.findall(r"([^\[{]*)(?:([\[{])(\S+) ([^\]}]*).)?", marked):
        text += plain
        if bracket:
            types[key := f"T{len(types) + 1}"] = kind
            lines[bracket] += f"{key}\t{kind} {len(text)} {len(text + words)}\t{words}\n"
            text += words
    numbered = "".join(f"E{n}\t{types[event.split()[0]]}:{event}\n" for n, event in enumerate(events, 1))
    return {".txt": text, ".a1": lines["["], ".a2": lines["{"] + numbered + more}


def document(marked, *events, more=""):
    content = files(marked, *events, more=more)
    lines = Lines(content[".txt"])
    lines.read("a.a1", content[".a1"])
    lines.given = list(lines.spans.values())
    lines.read("a.a2", content[".a2"])
    return lines.document("a", annotated=True, brat=False, event_types=())


def write(folder, content, name="a"):
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, text in content.items():
        (folder / f"{name}{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def spelled(events, text):
    """Each event as in "induces(Cause=IL-2, Theme=expression(Theme=p53))", sorted."""

    def spell(target):
        if not isinstance(target, Event):
            return text[target.start : target.end]
        return f"{spell(target.trigger)}({', '.join(sorted(f'{role}={spell(to)}' for role, to in target.arguments))})"

    return sorted(map(spell, events))


def encoder(family="bert", **overrides):
    tokenizer = tiny.word_tokenizer()
    return tiny.build(transformers.AutoModel, family, len(tokenizer), **overrides), tokenizer


def extractor_for(documents, model="lstm", members=1, **changes):
    rows, loaded = annotate(documents), None
    if model not in ("gru", "lstm"):
        network, tokenizer = encoder(model)
        loaded = load(network, "encoder", tiny.CPU.device, tokenizer)
    lexicon = learn_lexicon(row.sentence for row in rows)
    basic = basic_design("gru" if model == "gru" else "lstm", loaded, trains=False)
    design = replace(full_design(basic, rows, members, is_frozen=loaded is not None), **changes)
    return Extractor(learn_schema(rows), design, lexicon, loaded, tiny.CPU), rows
