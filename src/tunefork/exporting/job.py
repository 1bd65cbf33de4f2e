"""The job of `export`: write a model as ONNX, and compare what ONNX Runtime makes of it with our own results."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import Any, cast

import torch

from tunefork.exporting.graphs import ClassifierGraph, EmbeddingGraph
from tunefork.models.classifier import ModelClassifier, PairIds, load_classifier
from tunefork.models.loading import adapter_base, hub, load_config, quietly, saved_kind
from tunefork.models.loading.configs import KINDS, trained_as
from tunefork.models.plain import without_wrapper
from tunefork.models.sentence_encoder import load_sentence_encoder
from tunefork.models.special_tokens import padding_on_the_right
from tunefork.runs.files import MODEL_FILES, locked
from tunefork.runtime.atomic import atomic_files, check_writable
from tunefork.runtime.device_errors import is_out_of_memory, reason
from tunefork.runtime.devices import Compute
from tunefork.runtime.errors import TuneforkError, listing
from tunefork.runtime.full_disk import full_disk_explained
from tunefork.runtime.progress import note
from tunefork.runtime.user_code import describe, names_a_function

Graph = ClassifierGraph | EmbeddingGraph
FILE, LEAST_TORCH = "model.onnx", "2.9"
TRACED = ["The soup was good.", "I think this was the last of them."]
CHECKED = (
    ["Good"],
    ["Where is my order?", "The film was dull, and the end was weak.", "no", "请帮我取消订单", "Cancel it, please."],
    ["It has not come yet, and I would like my money back. " * 40, "Thanks!", "What will the weather be tomorrow?"],
)


@dataclass(frozen=True)
class ExportOptions:
    model: Any
    out: Path
    precision: str
    tokenizer: Any


@dataclass(frozen=True)
class Exported:
    out: str
    precision: str
    inputs: list[str]
    outputs: list[str]
    max_length: int
    prompt: str  # to put before each text
    difference: float  # the largest, of probabilities, scores or the vectors' values


def run(options: ExportOptions) -> Exported:
    out, name = options.out, describe(options.model)
    _check_installed()
    _check_free(out)
    graph = _load(options.model, options.tokenizer).eval()
    tokenizer = padding_on_the_right(graph.ours.tokenizer)
    tokenizer.model_max_length = graph.length
    note(f"Exporting {name}, in {options.precision}")
    with locked(out), atomic_files(out, last=[FILE]) as folder:
        inputs = dict(tokenizer(TRACED, padding=True, truncation=True, return_tensors="pt"))
        with _explained(name, graph), full_disk_explained(out):
            exact = _write(graph, inputs, folder / FILE)
            difference, same = _compare(graph, tokenizer, folder / FILE)
            if not same:
                raise TuneforkError(
                    f"{name} gives other results in ONNX Runtime, with a difference of {difference:.2g}",
                    "Padding changes this architecture's results, or the exporter mistranslates it.",
                    "Serve it with tunefork, or tune a model of another family, such as BERT or MPNet.",
                )
            if options.precision == "int8":
                _quantize(folder / FILE, exact)
                difference, _ = _compare(graph, tokenizer, folder / FILE)
            tokenizer.save_pretrained(folder)
            graph.model.config.save_pretrained(folder)
        _check_free(out, *(file.name for file in folder.iterdir()))
    return Exported(str(out), options.precision, list(inputs), graph.outputs, graph.length, graph.prompt, difference)


def _check_installed() -> None:
    if torch.__version__ < LEAST_TORCH:  # which compares as a version
        problem = f"export needs torch {LEAST_TORCH} or later, and this is {torch.__version__}"
        raise TuneforkError(problem, 'Export in another environment, made with pip install ".[onnx]". It needs no GPU.')
    if missing := [package for package in ("onnx", "onnxruntime", "onnxscript") if not find_spec(package)]:
        advice = 'Install them with pip install ".[onnx]" in the folder of tunefork.'
        raise TuneforkError(f"export needs packages that are not installed: {listing(missing)}", advice)


def _check_free(out: Path, *names: str) -> None:
    if taken := sorted({file.name for pattern in (f"{FILE}*", *MODEL_FILES, *names) for file in out.glob(pattern)}):
        problem = f"{out} already holds a model's files: {listing(taken, most=5)}"
        raise TuneforkError(problem, "An export replaces no file.", "Move them away, or name another folder.")
    check_writable(out / FILE)


def _load(model: Any, tokenizer: Any) -> Graph:
    name, cpu = describe(model), Compute(torch.device("cpu"))
    if isinstance(model, torch.nn.Module):
        kind: str = saved_kind(load_config(model), [type(without_wrapper(model)).__name__])
    elif callable(model) or names_a_function(model):
        kind = "a function"
    elif Path(name, "events.safetensors").exists():
        kind = "an event model"
    elif Path(name, hub.MODULES_FILE).exists() and not Path(name, hub.CONFIG_FILE).exists():
        kind = "encoder"
    else:
        config = load_config(model)
        kind = trained_as(name) if adapter_base(name) else saved_kind(config, config.architectures)
        if kind != "classifier" and hub.fetch_optional(name, hub.MODULES_FILE):
            kind = "encoder"  # many a sentence-transformers config still names the class that it was pretrained as
    if kind == "classifier":
        return ClassifierGraph(cast(ModelClassifier, load_classifier((model, tokenizer), cpu, [])))
    if kind == "encoder":
        if (encoder := load_sentence_encoder(model, cpu, tokenizer)).needs_lowered_text:
            problem = f"cannot export {name}: it expects lower case, and its tokenizer cannot be made to lower texts"
            raise TuneforkError(problem, "Name a fast tokenizer of the same vocabulary with --tokenizer.")
        return EmbeddingGraph(encoder)
    raise TuneforkError(
        f"cannot export {name}: it is {KINDS[kind].wording if kind in KINDS else kind}",
        "Only `transformers` classifiers and embedding models can be exported.",
        "Name one, such as a folder that `tune classifier` or `tune contrastive` wrote.",
    )


def _write(graph: Graph, inputs: dict[str, torch.Tensor], file: Path) -> list[str]:
    """Write the graph in fp32, and return the names of the nodes that must stay so."""
    shapes = {"inputs": {name: {0: "rows", 1: "tokens"} for name in inputs}}
    names: dict[str, Any] = {"input_names": list(inputs), "output_names": graph.outputs}
    program: Any = torch.onnx.export(graph, kwargs={"inputs": inputs}, dynamic_shapes=shapes, verbose=False, **names)
    exact = []
    for node in program.model.graph:
        modules = node.metadata_props.get("pkg.torch.onnx.name_scopes", "")
        if repr(graph.body) not in modules or any(repr(module) in modules for module in graph.exact):
            exact.append(node.name)
        node.metadata_props.clear()  # they hold tracebacks, with this machine's paths
    program.save(file)
    return exact


def _quantize(file: Path, exact: list[str]) -> None:
    """Make the products 8-bit, with scales for each token. With one for a batch, rows would change each other."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(file), bits=8, is_symmetric=True, accuracy_level=4, nodes_to_exclude=exact)
    quantizer.process()
    weights = file.with_name(f"{FILE}.data")  # only a model that is too large for one file has it
    is_large = weights.exists()
    weights.unlink(missing_ok=True)
    quantizer.model.save_model_to_file(str(file), use_external_data_format=is_large)


def _compare(graph: Graph, tokenizer: Any, file: Path) -> tuple[float, bool]:
    import onnxruntime

    session, found = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"]), []
    for texts in CHECKED:
        given = [texts, texts[::-1]] if graph.reads_pairs else [[graph.prompt + text for text in texts]]
        batch = tokenizer(*given, padding=True, truncation=True, return_tensors="np")
        types = batch.get("token_type_ids") if graph.reads_pairs and (graph.limits.types or 0) > 1 else None
        rows: list[list[int]] = [
            PairIds(batch["input_ids"][row, mask].tolist(), None if types is None else types[row, mask].tolist())
            for row, mask in enumerate(batch["attention_mask"] > 0)
        ]
        found.append(graph.compare(texts, rows, session.run(None, dict(batch))))
    return max(difference for difference, _ in found), all(same for _, same in found)


@contextmanager
def _explained(name: str, graph: Graph) -> Iterator[None]:
    """Silence the exporter, which reports on its own workings, and turn its failures into one clear error."""
    disabled, handler = logging.root.manager.disable, logging.NullHandler()
    logging.disable()
    logging.root.addHandler(handler)  # or importing the quantizer would set up logging for the whole process
    try:
        with quietly(), warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    except Exception as error:
        if isinstance(error, TuneforkError | OSError) or is_out_of_memory(error):
            raise
        raise TuneforkError(
            f"cannot export {name}: the exporter fails on this {graph.model.config.model_type} model",
            reason(error.__cause__ or error),
            "Serve it with tunefork, or tune a model of another family, such as BERT or MPNet.",
        ) from error
    finally:
        logging.root.removeHandler(handler)
        logging.disable(disabled)
