"""Which handles the analysis follows, on programs that TorchScript itself prints."""
# ruff: noqa: UP006, UP035, UP045

import warnings
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import pytest
import torch
from torch import Tensor, nn
from torch.jit._script import interface, script
from torch.jit._serialization import load, save

from recscope._legacy.migration import find_uses, migrate
from support import let_forks_finish, open_at, paths, profile

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ops = torch.ops.profiler


def begin(name: str) -> Tensor:
    return ops._record_function_enter(name)


def end(handle: Tensor) -> None:
    ops._record_function_exit(handle)


class Timer:
    def __init__(self, name: str):
        self.handle = begin(name)
        self.total = torch.zeros([1])

    def stop(self) -> None:
        end(self.handle)


class Pair(NamedTuple):
    handle: Tensor
    value: Tensor


class Functions(nn.Module):
    def forward(self, x):
        handle = begin('a "quoted" café, not ops.profiler._record_function_enter(x)')
        x = x + 1
        end(handle)
        return x


def end_through_a_function_whose_name_is_too_long_to_print_inline(handle: Tensor) -> None:
    end(handle)


class LongName(nn.Module):
    def forward(self, x):
        end_through_a_function_whose_name_is_too_long_to_print_inline(begin("a"))
        return x


class PrivateMethods(nn.Module):
    def _start(self, x: Tensor) -> Tuple[Tensor, Tensor]:
        return begin("a"), x + 1

    def forward(self, x):
        handle, y = self._start(x)
        end(handle)
        return y


class LoopCarried(nn.Module):
    def forward(self, x):
        handle = begin("first")
        for i in range(3):
            end(handle)
            handle = begin("even") if i % 2 == 0 else begin("odd")
        end(handle)
        return x


class Optionals(nn.Module):
    def forward(self, x):
        handle: Optional[Tensor] = None
        if x.sum() > 0:
            handle = begin("a")
        x = x + 1
        if handle is not None:
            end(handle)
        return x


class Placeholders(nn.Module):
    def forward(self, x):
        handles = [torch.zeros(1), begin("a")]
        handle = torch.zeros(1)
        for _ in range(x.size(0)):
            handle = begin("b")
            handles[0] = handle
        end(handle)
        ops._record_function_exit(ops._record_function_enter("c"))
        end(handles[1])
        return x + torch.zeros(1)


class Containers(nn.Module):
    def forward(self, x):
        by_name: Dict[str, List[Tensor]] = {}
        by_name["all"] = [begin("a")] + [begin("b")]  # noqa: RUF005
        tensors = [x, x + 1]
        for handle in by_name["all"][::-1]:
            end(handle)
        return tensors[x.size(0) - 1]


class ClassAttribute(nn.Module):
    def forward(self, x):
        timer = Timer("a")
        timer.total += x.sum()
        timer.stop()
        return timer.total


class Forked(nn.Module):
    def forward(self, x):
        handle = begin("a")
        torch._C.wait(torch.jit._fork(end, handle))
        return x


class PluginOperators(nn.Module):
    def forward(self, x):
        handle = torch.ops.recscope._record_function_enter("a", "args")
        torch.ops.recscope._record_function_exit(handle)
        return x


class OddNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"lambda": Functions(), "0": LoopCarried()})

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        return x


class UsedAsTensor(nn.Module):
    def forward(self, x):
        handle = begin("a")
        end(handle)
        return x + handle.dim()


class SharesAList(nn.Module):
    def forward(self, x):
        both = [begin("a"), x]
        end(both[x.size(0) - 2])
        return both[x.size(0) - 1]


class PublicMethod(nn.Module):
    @torch.jit.export
    def start(self) -> Tensor:
        return begin("a")

    def forward(self, x):
        end(self.start())
        return x


class ModuleAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.handle = torch.zeros(1)

    def forward(self, x):
        self.handle = begin("a")
        end(self.handle)
        return x


class EscapingObject(nn.Module):
    @torch.jit.export
    def timer(self) -> Timer:
        return Timer("b")

    def forward(self, x):
        Timer("a").stop()
        return x


class InNamedTuple(nn.Module):
    def forward(self, x):
        pairs = [Pair(begin("a"), x) for _ in range(x.size(0) - 1)]
        end(pairs[0].handle)
        return x


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


class AsAny(nn.Module):
    def forward(self, x):
        handle = begin("a")
        end(handle)
        return x + int(is_tensor(handle))


class NoneOrPlaceholder(nn.Module):
    def forward(self, x):
        handle: Optional[Tensor] = None
        if x.sum() < 0:
            handle = begin("a")
            end(handle)
        elif x.sum() > 0:
            handle = torch.zeros(1)
        end(begin("b"))
        return x + int(handle is None)


@interface
class Stoppable:
    def stop(self) -> None:
        pass


def stop(timer: Stoppable) -> None:
    timer.stop()


class ThroughInterface(nn.Module):
    def forward(self, x):
        stop(Timer("a"))
        return x


class Partly(nn.Module):
    def __init__(self):
        super().__init__()
        self.stuck = UsedAsTensor()

    def forward(self, x):
        handle = ops._record_function_enter("outer")
        x = self.stuck(x)
        ops._record_function_exit(handle)
        return x


def observe(path):
    module = load(path)
    runs = []
    for _ in range(3):
        with profile() as profiler:
            output = module(torch.ones(2))
            with torch._C._profiler._RecordFunctionFast("after"):
                pass
            let_forks_finish(module.original_name == Forked.__name__)
        runs.append((output.tolist(), paths(profiler), open_at(profiler, "after")))
    public = (name for name in module._c._method_names() if not name.startswith("_"))
    return runs, [str(getattr(module, name).schema) for name in public]


def migrate_module(module, directory):
    old, new = directory / "old.pt", directory / "new.pt"
    save(script(module), old)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = migrate(old, new)
    assert observe(new) == observe(old)
    assert find_uses(new) == report.left
    return report


@pytest.mark.parametrize(
    "module",
    [
        Functions,
        LongName,
        PrivateMethods,
        LoopCarried,
        Optionals,
        Placeholders,
        Containers,
        ClassAttribute,
        Forked,
        PluginOperators,
        OddNames,
    ],
)
def test_followed(module, tmp_path):
    report = migrate_module(module(), tmp_path)
    assert report.converted
    assert report.left == ()


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (UsedAsTensor, "torch.dim"),
        (SharesAList, "torch.size"),
        (PublicMethod, "public method PublicMethod.start"),
        (ModuleAttribute, "ModuleAttribute.handle"),
        (EscapingObject, "Timer that callers may see"),
        (InNamedTuple, "Pair"),
        (AsAny, "Any"),
        (NoneOrPlaceholder, "placeholder"),
        (ThroughInterface, "Timer that callers may see"),
    ],
)
def test_left(module, reason, tmp_path):
    report = migrate_module(module(), tmp_path)
    assert report.converted == ()
    assert reason in report.left[0].reason


def test_one_handle_left_does_not_hold_back_another(tmp_path):
    report = migrate_module(Partly(), tmp_path)
    assert [use.function for use in report.converted] == ["Partly.forward"] * 2
    assert sorted(use.function for use in report.left) == ["begin", "end"]


def test_an_exit_of_unknown_type_is_reported(tmp_path):
    class Foreign(nn.Module):
        @torch.jit.export
        def close(self, handles: Dict[str, Tensor]):
            ops._record_function_exit(handles.values()[0])

        def forward(self, x):
            end(begin("a"))
            return x

    report = migrate_module(Foreign(), tmp_path)
    assert [use.function for use in report.left] == ["Foreign.close"]


def test_the_object_form_is_not_legacy(tmp_path):
    class Modern(nn.Module):
        def forward(self, x):
            with torch.profiler.record_function("a"):
                return x + 1

    report = migrate_module(Modern(), tmp_path)
    assert (report.converted, report.left) == ((), ())
