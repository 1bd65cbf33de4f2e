"""The drawing as a reader sees it: these tests take boxes and arrows from the SVG's own coordinates."""

import itertools
import re
from xml.etree import ElementTree

import pytest
import torch
import transformers
from torch import nn

import tunefork
from tests import tiny
from tests.diagnosis.structure.zoo import ZOO

SVG = "{http://www.w3.org/2000/svg}"
MODELS = ZOO | {
    "bert": lambda: (tiny.build(transformers.AutoModelForMaskedLM, "bert", 50), None),
    "gpt2": lambda: (tiny.causal("gpt2"), None),
    "llama": lambda: (tiny.causal("llama"), None),
    "t5": lambda: (tiny.build(transformers.AutoModelForSeq2SeqLM, "t5", 50, num_hidden_layers=3), None),
    "recurrent": lambda: (tunefork.BiRNN(4, 3, layers=2), (torch.ones(2, 5, 4), [5, 2])),
}


class Picture:
    def __init__(self, model, inputs=None, **options):
        root = ElementTree.fromstring(tunefork.inspect(model, inputs, **options).svg)
        self.width, self.height = float(root.get("width")), float(root.get("height"))
        self.boxes = {}  # (left, top, right, bottom): name
        for group in root.findall(f"{SVG}g[{SVG}title]"):
            if (circle := group.find(f"{SVG}g")) is not None:
                x, y = map(float, re.findall(r"[\d.]+", circle.get("transform"))[:2])
                x, y, width, height = x - 9, y - 9, 18, 18
            else:
                x, y, width, height = (
                    float(group.find(f"{SVG}rect").get(key)) for key in ["x", "y", "width", "height"]
                )
            self.boxes[x, y, x + width, y + height] = group.findtext(f"{SVG}title").partition(":")[0]
        self.lines = [
            [(float(x), float(y)) for x, y in re.findall(r"(-?[\d.]+),(-?[\d.]+)", line)]
            for line in root.find(f"{SVG}path").get("d").split("M")[1:]
        ]

    def box_at(self, point):
        x, y = point
        return next((box for box in self.boxes if box[0] - 4 < x < box[2] + 4 and box[1] - 4 < y < box[3] + 4), None)

    def ends(self, line):
        """The boxes that a line leads to, through the edges of any frames."""
        if box := self.box_at(line[-1]):
            return [box]
        following = [other for other in self.lines if other[0] == pytest.approx(line[-1], abs=0.3) and other != line]
        assert following, f"a line stops at {line[-1]}"
        return [box for other in following for box in self.ends(other)]

    def sources(self, name):
        """For each box of that name from top to bottom, the names of the boxes with an arrow to it."""
        arrows = [(start, end) for line in self.lines if (start := self.box_at(line[0])) for end in self.ends(line)]
        named = sorted((box for box in self.boxes if self.boxes[box] == name), key=lambda box: box[1])
        return [{self.boxes[start] for start, end in arrows if end == box} for box in named]


@pytest.mark.parametrize("name", MODELS)
def test_it_fits_a_page_and_nothing_covers_or_crosses_a_box(name):
    picture = Picture(*MODELS[name]())
    assert picture.width < 1000 and picture.height < 1500

    def overlap(one, other):
        return one[0] < other[2] - 1 and other[0] < one[2] - 1 and one[1] < other[3] - 1 and other[1] < one[3] - 1

    assert not any(itertools.starmap(overlap, itertools.combinations(picture.boxes, 2)))
    assert all(box[0] >= 0 and box[2] <= picture.width and box[3] <= picture.height for box in picture.boxes)
    for line in picture.lines:
        assert picture.ends(line)
        for (x0, y0), (x1, y1) in itertools.pairwise(line):
            assert not any(overlap((min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)), box) for box in picture.boxes)


def test_gpt2s_residual_connections_go_around_attention_and_the_mlp():
    picture, block = Picture(*MODELS["gpt2"]()), "transformer.h.0"
    assert picture.sources("add") == [
        {"transformer.wte", "transformer.wpe"},
        {"transformer.drop", f"{block}.attn.resid_dropout"},
        {"add", f"{block}.mlp.dropout"},
    ]
    assert picture.sources("logits") == [{"lm_head"}]


def test_llamas_gate_is_a_product_and_its_rotary_table_reads_no_states():
    picture, mlp = Picture(*MODELS["llama"]()), "model.layers.0.mlp"
    assert picture.sources("mul") == [{f"{mlp}.act_fn", f"{mlp}.up_proj"}]
    assert picture.sources("model.rotary_emb") == [set()]


def test_long_skip_connections_reach_their_own_level():
    assert Picture(*ZOO["unet"]()).sources("cat") == [{"up.0", "down.1"}, {"up.1", "down.0"}, {"up.2", "image"}]


def test_a_sum_in_place_is_a_residual_connection_too():
    assert Picture(*ZOO["resnet"](), depth=2).sources("add") == [{"0", "1.bn2"}, {"3.bn2", "3.shortcut"}]


def test_a_few_sums_that_only_look_alike_are_not_drawn_as_a_loop():
    class Mixes(nn.ModuleList):
        def forward(self, x):
            a, b, c = (layer(x) for layer in self)
            return a + 0.3 * b, b + 0.3 * c, c + 0.3 * a

    picture = Picture(Mixes([nn.Tanh(), nn.ReLU(), nn.GELU()]), "1x2")
    assert sorted(map(sorted, picture.sources("add"))) == [["0", "mul"], ["1", "mul"], ["2", "mul"]]


def test_an_input_that_only_picks_rows_keeps_its_arrow():
    class Picks(nn.Sequential):
        def forward(self, x, rows):
            return super().forward(x).index_select(0, rows)

    picture = Picture(Picks(nn.Linear(3, 3)), (torch.ones(4, 3), torch.tensor([2, 0])))
    assert picture.sources("index_select") == [{"0", "rows"}]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_arrow_goes_through_compiled_code_whose_operations_cannot_be_seen():
    model = nn.Sequential(nn.Linear(2, 3), torch.jit.script(nn.Linear(3, 4)))
    assert Picture(model, "1x2").sources("1") == [{"0"}]


def test_thousands_of_unlike_layers_give_a_drawing_of_bounded_size():
    model = nn.Sequential(*(nn.ZeroPad1d((0, 1)) for _ in range(2000)))
    result = tunefork.inspect(model, "1x1")
    assert len(result.modules) == 2001 and "more steps" in result.svg and len(result.svg) < 200_000


def test_names_stay_text_in_svg_and_html(tmp_path):
    name = '<script>alert("&")</script>\x1b'
    model = nn.Sequential()
    model.add_module(name, nn.Linear(2, 2))
    result = tunefork.inspect(model, "1x2", out=tmp_path / "model.html")
    assert name[:-1] in "".join(ElementTree.fromstring(result.svg).itertext())
    page = (tmp_path / "model.html").read_text(encoding="utf-8")
    assert result.svg in page and "<script" not in page and "\x1b" not in page + str(result)


def test_a_notebook_shows_what_the_file_holds(tmp_path):
    result = tunefork.inspect(*ZOO["equal"](), out=tmp_path / "model.svg")
    assert result._repr_svg_() == (tmp_path / "model.svg").read_text(encoding="utf-8")
