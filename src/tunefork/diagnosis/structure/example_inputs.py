"""The arguments of the one forward pass: the user's own, made from shapes or a text, or usual for the model."""

import inspect
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from tunefork.diagnosis.structure.steps import with_tensors
from tunefork.runtime.errors import TuneforkError, did_you_mean

LENGTH, DECODER_LENGTH = 10, 7  # tokens: unlike each other and the usual sizes, so that they stand out in a shape
MOST_ELEMENTS, MOST_TOKENS = 2**26, 2**13
_SHAPE = re.compile(r"(?:(?P<name>[^\W\d]\w*)=)?(?P<sizes>[0-9]{1,12}(?:[x×,][0-9]{1,12})*)(?::(?P<type>\w+))?")
_TYPES = {
    name: getattr(torch, name)
    for name in ["float32", "float16", "bfloat16", "float64", "int64", "int32", "uint8", "bool"]
}
_TYPES |= {"float": torch.float32, "int": torch.int64, "long": torch.int64}


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def copied(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments with their tensors copied, since a model may write to its inputs."""
        return with_tensors((self.args, dict(self.kwargs)), _copy)


def call_for(model: nn.Module, inputs: Any) -> Call | None:
    """The call that `inputs` describe. None where there are none and nothing says what the model takes."""
    if isinstance(inputs, str):
        inputs = inputs.split()
    if inputs is None or (isinstance(inputs, list | tuple) and not inputs):
        return _usual_call(model)
    if isinstance(inputs, Mapping):
        names = argument_names(model)
        takes_a_dict = len(names) == 1 and names[0] not in inputs and not _takes_any_name(model)
        return Call((inputs,)) if takes_a_dict else Call((), inputs)
    if not isinstance(inputs, list | tuple):
        return Call((inputs,))
    if all(type(size) is int for size in inputs):
        inputs = ["x".join(map(str, inputs))]
    return _from_shapes(model, inputs) if all(isinstance(word, str) for word in inputs) else Call(tuple(inputs))


def call_with_ids(model: nn.Module, ids: list[int]) -> Call:
    if _main_input(model) != "input_ids":
        raise TuneforkError(f"{type(model).__name__} does not take a text", "Give --inputs instead of --prompt.")
    _check_size("--prompt", [1, len(ids)], are_tokens=True)
    return _completed(model, {"input_ids": torch.tensor([ids], device=_place(model)[0])})


def _usual_call(model: Any) -> Call | None:
    name = _main_input(model)
    if name == "input_ids":
        matches_images = {"pixel_values", "return_loss"} <= set(argument_names(model))  # as CLIP does
        return _from_shapes(model, [f"1x{LENGTH}", *([_image(model.config.vision_config)] if matches_images else [])])
    return _from_shapes(model, [_image(model.config)]) if name == "pixel_values" else None


def _image(config: Any) -> str:
    side = getattr(config, "image_size", 224)
    height, width = (side, side) if isinstance(side, int) else side
    return f"pixel_values=1x{getattr(config, 'num_channels', 3)}x{height}x{width}"


def _from_shapes(model: nn.Module, words: Any) -> Call:
    args: list[Tensor] = []
    kwargs: dict[str, Tensor] = {}
    names, main = argument_names(model), _main_input(model)
    for word in words:
        found = _SHAPE.fullmatch(word)
        if not found or (found["type"] and found["type"] not in _TYPES):
            raise TuneforkError(
                f"--inputs has {word!r}, which is not a shape",
                "Write [NAME=]SIZES[:TYPE], as in 1x3x224x224, 2x16:int64 or mask=2x16:bool.",
                f"The types are {', '.join(_TYPES)}." if found else "For a text, use --prompt.",
            )
        name = found["name"] or (main if not args and main not in kwargs else None)
        if name and name not in names and not _takes_any_name(model):
            advice = did_you_mean(name, names) or f"It takes {', '.join(names)}."
            raise TuneforkError(f"{type(model).__name__} takes no argument {name!r}", advice)
        if main and not name:
            raise TuneforkError(f"{word} in --inputs needs a name", f"Write it as in attention_mask={word}.")
        sizes = [int(size) for size in re.split("[x×,]", found["sizes"])]
        tensor = _filled(model, word, name or "", sizes, found["type"])
        if name:
            kwargs[name] = tensor
        else:
            args.append(tensor)
    return _completed(model, kwargs) if main else Call(tuple(args), kwargs)


def _filled(model: Any, word: str, name: str, sizes: list[int], kind: str | None) -> Tensor:
    """Ones, which are valid as a mask, an id and a length."""
    device, floats = _place(model)
    _check_size(f"{word} in --inputs", sizes, are_tokens=name.endswith("input_ids"))
    if _main_input(model):
        whole = name.endswith(("ids", "mask", "labels"))
    else:
        first = next((each for each in model.modules() if list(each.parameters(recurse=False))), None)
        whole = isinstance(first, nn.Embedding | nn.EmbeddingBag)
    tensor = torch.ones(sizes, dtype=_TYPES[kind] if kind else torch.int64 if whole else floats, device=device)
    if name == "token_type_ids":
        tensor.zero_()
    elif name.endswith("input_ids") and _main_input(model):
        config = model.config.get_text_config()
        tensor.fill_(0 if getattr(config, "pad_token_id", None) == 1 else 1)
        end = getattr(config, "eos_token_id", None)
        if isinstance(end, int) and getattr(config, "is_encoder_decoder", False):
            tensor[..., -1] = end  # their classifiers read the state at this token
    return tensor


def _completed(model: Any, kwargs: dict[str, Any]) -> Call:
    """What else a `transformers` model needs for a plain pass."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    names = argument_names(inner)
    if "decoder_input_ids" in names and not {"decoder_input_ids", "labels"} & kwargs.keys():
        sizes = [len(next(iter(kwargs.values()))), DECODER_LENGTH]
        if "SequenceClassification" not in type(inner).__name__:  # these feed the decoder the same ids
            kwargs["decoder_input_ids"] = _filled(model, "", "decoder_input_ids", sizes, None)
    return Call((), kwargs | ({"use_cache": False} if "use_cache" in names else {}))


def _check_size(what: str, sizes: list[int], *, are_tokens: bool) -> None:
    most, unit = (MOST_TOKENS, "tokens") if are_tokens else (MOST_ELEMENTS, "values")
    if not 0 < math.prod(sizes) <= most:
        raise TuneforkError(f"{what} has {math.prod(sizes):,} {unit}", f"An example input has from 1 to {most:,}.")


def _main_input(model: nn.Module) -> str | None:
    return getattr(model, "main_input_name", None)


def _parameters(model: nn.Module) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(model.forward).parameters.values())
    except ValueError:  # compiled code has no signature
        return [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]


def argument_names(model: nn.Module) -> list[str]:
    return [each.name for each in _parameters(model) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _takes_any_name(model: nn.Module) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in _parameters(model))


def _place(model: nn.Module) -> tuple[torch.device, torch.dtype]:
    """The device and the type of the model's weights. One without weights runs on the CPU."""
    weight = next((each for each in model.parameters() if each.is_floating_point()), torch.empty(0, device="cpu"))
    return torch.device("cpu") if weight.device.type == "meta" else weight.device, weight.dtype


def _copy(tensor: Tensor) -> Tensor:
    return torch.ones_like(tensor, device="cpu") if tensor.is_meta else tensor.detach().clone()
