"""A stand-in for a DirectML card: a real PyTorch device, whose kernels compute on the CPU.

It plugs into the dispatcher where torch-directml does, with kernels for the same operators and no others. So its
tensors are not `is_cpu`, composite operators take the routes that they take there, and work that a job does on the CPU
is left alone. Where DirectML would fall back to the CPU, fail or give wrong numbers, the stand-in raises. So it does
for a tensor left on the CPU, as any accelerator would.
"""

import ctypes
import functools
import sys
import types
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

DEVICE = torch.device("privateuseone:0")
KERNELS = [
    name
    for line in Path(__file__).with_name("kernels.txt").read_text().splitlines()
    if not line.startswith("#")
    for name in line.split()
]
# Composite operators of later PyTorch versions call these. The version that DirectML forces does not.
LATER = ["isneginf.out"] if torch.__version__ >= "2.5" else []

_ONLY_SHAPES = ("alias", "as_strided", "as_strided_", "view", "_unsafe_view", "_reshape_alias", "unfold")
_LEFT_TO_PYTORCH = ("reshape", "split.Tensor", "split_with_sizes")
_CROSS_DEVICES = ("copy_", "_copy_from", "_copy_from_and_resize")
_storage_of = torch._C.TensorBase.untyped_storage


class Card(types.ModuleType):
    """What `import torch_directml` gives. `faults` maps an operator's name to a function that spoils its output."""

    def __init__(self):
        super().__init__("torch_directml")
        self.calls, self.faults, self.count = Counter(), {}, 1

    def device_count(self):
        return self.count

    def default_device(self):
        return 0

    def device(self, index=0):
        return torch.device(DEVICE.type, index)

    def device_name(self, index):
        return "Stand-in Graphics\0"  # the real names end in a zero too


@contextmanager
def plugged_in():
    _register()
    card = Card()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch_directml", card)
        # Autograd makes its threads at a process's first backward pass, so it may have none for this device.
        backward = torch.autograd.set_multithreading_enabled(False)(torch.autograd._engine_run_backward)
        patch.setattr(torch.autograd, "_engine_run_backward", backward)
        # DirectML's tensors are opaque: they have no storage, and no address.
        patch.setattr(torch._C, "_has_storage", lambda x, has=torch._C._has_storage: not _is_ours(x) and has(x))
        for name in ("data_ptr", "untyped_storage"):
            patch.setattr(torch.Tensor, name, _opaque(getattr(torch.Tensor, name)))
        yield card


def _opaque(method):
    def refusing(tensor):
        _refuse(_is_ours(tensor), "a storage or an address for its tensors")
        return method(tensor)

    return refusing


def _refuse(condition, what):
    if condition:
        raise NotImplementedError(f"DirectML lacks {what}")


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.device == DEVICE


def _check(name, args, tensors):
    """The gaps within the operators that DirectML has."""
    _refuse(torch.is_inference_mode_enabled(), "inference_mode")
    ours = [tensor for tensor in tensors if _is_ours(tensor)]
    for tensor in ours:
        _refuse(tensor.dtype in (torch.float64, torch.bfloat16), f"{tensor.dtype}, in {name}")
        _refuse(tensor.ndim > 5, f"more than five dimensions, in {name}")
    if name not in _CROSS_DEVICES and any(tensor.ndim and not _is_ours(tensor) for tensor in tensors):
        raise RuntimeError(f"{name} got a tensor that was left on the CPU")
    kinds = {tensor.dtype for tensor in ours}
    _refuse(name == "mul.out" and {torch.bool, torch.float32} <= kinds, "float times bool")
    _refuse(name.startswith("nll_loss") and "backward" in name and args[4] == 0, "the gradient of an unreduced loss")
    _refuse(name == "sum.IntList_out" and args[0].dtype == torch.uint8, "a sum of bytes")
    _refuse(name == "cat.out" and not all(part.numel() for part in args[0]), "joining an empty tensor")
    _refuse(name == "_unique2" and any(args[2:]), "the inverse and the counts of unique")
    _refuse(name == "constant_pad_nd" and min(args[1]) < 0 < max(args[1]), "padding and cutting at once")
    if name.startswith("scatter"):
        target, dimension, index, source = args[:4]
        differ = [place for place in range(index.ndim) if index.shape[place] != target.shape[place]]
        _refuse(set(differ) - {dimension % max(1, index.ndim)}, "a scatter into part of another dimension")
        _refuse(getattr(source, "shape", index.shape) != index.shape, "a scatter from part of the source")


def _allocate(size, stride, dtype):
    """A tensor that has only a shape. Its numbers lie in a CPU storage, which hangs on its own empty one."""
    with torch._C._DisableTorchDispatch():
        shell = torch.Tensor._make_wrapper_subclass(_Shell, size, stride, dtype=dtype, device=DEVICE)
        with torch._C._AutoDispatchBelowADInplaceOrView():
            tensor = torch.ops.aten.alias.default(shell)
    numbers = torch.empty_strided(size, stride, dtype=dtype, device="cpu")
    _storage_of(tensor).numbers = _storage_of(numbers)
    _storage_of(numbers).fill_(0xFF)  # NaN, so that reading what was never written shows
    return tensor


class _Shell(torch.Tensor):
    """PyTorch makes a tensor without memory only for a subclass."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise AssertionError("a shell never leaves _allocate")


def _on_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not _is_ours(value):
        return value
    view = torch.empty(0, dtype=value.dtype, device="cpu")
    return view.set_(_storage_of(value).numbers, value.storage_offset(), value.shape, value.stride())


def _resize(tensor, size, memory_format=None):
    numbers = _on_cpu(tensor).resize_(size)
    larger = _allocate([_storage_of(numbers).nbytes()], [1], torch.uint8)
    _storage_of(larger).numbers = _storage_of(numbers)
    layout = (_storage_of(larger), numbers.storage_offset(), numbers.shape, numbers.stride())
    torch.ops.aten.set_.source_Storage_storage_offset._op_dk(torch._C.DispatchKey.Meta, tensor, *layout)
    return tensor


def _kernel(name):
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    if name == "resize_":
        return _resize
    if name in _ONLY_SHAPES:
        key = "CPU" if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CPU") else None
        return functools.partial(operator._op_dk, getattr(torch._C.DispatchKey, key or "CompositeExplicitAutograd"))
    wants_tensor = [str(argument.type) == "Tensor" for argument in operator._schema.arguments]

    def run(*args, **kwargs):
        card = sys.modules["torch_directml"]
        card.calls[name] += 1
        args = [torch.as_tensor(arg) if wanted else arg for arg, wanted in zip(args, wants_tensor, strict=False)]
        given = {}

        def lower(value):
            if isinstance(value, list | tuple):
                return [lower(part) for part in value]
            lowered = _on_cpu(value)
            if isinstance(value, torch.Tensor):
                given[id(lowered)] = value
            return lowered

        def lift(result):
            if isinstance(result, tuple):
                return tuple(map(lift, result))
            if not isinstance(result, torch.Tensor):
                return result
            if name in card.faults:
                result.copy_(card.faults[name](result))
            if id(result) not in given:
                tensor = _allocate(result.shape, result.stride(), result.dtype)
                if not name.startswith("empty"):
                    _on_cpu(tensor).copy_(result)
                return tensor
            tensor = given[id(result)]
            return tensor if tensor.shape == result.shape else _resize(tensor, result.shape)

        lowered, options = lower(args), {key: lower(value) for key, value in kwargs.items()}
        _check(name, args, given.values())
        if name in _CROSS_DEVICES[1:]:
            return lift(lowered[1].copy_(lowered[0]))
        return lift(operator(*lowered, **options))

    return run


def _no_reinterpreting(tensor, dtype):
    _refuse(True, "a view as another type")


@functools.cache
def _register():
    """Once a process, and for good."""
    if hasattr(torch, DEVICE.type):
        pytest.skip("a real plug-in has taken the device type")
    backend = types.SimpleNamespace(
        is_available=lambda: False,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
        get_amp_supported_dtype=lambda: _refuse(True, "autocast"),
    )
    kept = [_register_backend(backend), torch.library.Library("aten", "IMPL")]
    for name in {*KERNELS, *LATER} - {*_LEFT_TO_PYTORCH}:
        kept[1].impl(name, _kernel(name), "PrivateUse1")
    kept[1].impl("view.dtype", _no_reinterpreting, "PrivateUse1")
    return kept


def _register_backend(backend):
    """Besides its module, a device type needs a guard, which switches devices and streams. Here it does nothing."""
    if hasattr(torch._C, "_acc"):
        return torch.utils.backend_registration._setup_privateuseone_for_python_backend(DEVICE.type, backend)
    if sys.platform != "linux" or not torch.__version__.startswith("2.4."):
        pytest.skip("this PyTorch cannot take a device from Python")
    torch._register_device_module(DEVICE.type, backend)
    # PyTorch 2.4 has no call for it. A copy of the CPU's guard serves, once getDefaultStream is its getStream.
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
    slot = int(torch._C._autograd.DeviceType.PrivateUse1)
    guards = (ctypes.c_void_p * (slot + 1)).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    methods = (ctypes.c_void_p * 32)(
        *(ctypes.c_void_p * 32).from_address(ctypes.c_void_p.from_address(guards[0]).value)
    )
    methods[6] = methods[5]
    guard = ctypes.c_void_p(ctypes.addressof(methods))
    guards[slot] = ctypes.addressof(guard)
    return guard, methods
