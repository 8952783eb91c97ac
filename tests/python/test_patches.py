"""The patches of Dynamo and Inductor, when a release of torch no longer fits them."""

import pkgutil

import pytest
import torch._inductor.compile_fx  # noqa: F401

from recscope._compile import patches
from support import run_python

TABLES = {"torch._dynamo": patches.DYNAMO, "torch._inductor": patches.INDUCTOR}

PROGRAM = """
    import pkgutil, sys, warnings
    import torch, torch._inductor.compile_fx

    package, change = sys.argv[1:]
    if package == "torch._dynamo":
        from torch._dynamo.callback import CompilationCallbackHandler as owner
        name = "install_callbacks"
    else:
        from torch._inductor.scheduler import Scheduler as owner
        name = "compute_last_usage"
    today = getattr(owner, name)
    if change == "parameters":
        setattr(owner, name, lambda renamed, *args: today(renamed, *args))
    elif change == "removed":
        delattr(owner, name)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        import recscope
    setattr(owner, name, today)

    from recscope._compile import patches
    rows = patches.DYNAMO if package == "torch._dynamo" else patches.INDUCTOR
    for target, _, _ in rows:
        code = pkgutil.resolve_name(f"{package}.{target}").__code__
        assert "recscope" not in code.co_filename, target

    model, x = torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.ones(4, 4)
    backend = "eager" if package == "torch._dynamo" else "inductor"
    assert torch.equal(torch.compile(lambda x: x @ x, backend=backend, fullgraph=True)(x), x @ x)

    def labelled(x):
        with recscope.record_function("label"):
            return model(x)

    recscope.label_modules(model)
    compiled, names = torch.compile(labelled, backend=backend), []
    with torch.no_grad():
        assert torch.allclose(compiled(x), model(x))
        with recscope.observe(lambda event: names.append(event.name)):
            compiled(x)
    if backend == "inductor":  # No scope is better than one around the wrong kernels.
        assert not {"label", "0"} & set(names), names
"""


@pytest.mark.parametrize("package", TABLES)
def test_every_patch_fits_this_release(package):
    assert package not in patches.unpatched
    for target, _, wrapper in TABLES[package]:
        code = pkgutil.resolve_name(f"{package}.{target}").__code__
        assert code.co_filename.endswith("_torch/patching.py") == (wrapper is not None), target


@pytest.mark.parametrize(
    ("package", "change", "cause"),
    [
        ("torch._dynamo", "parameters", "takes (renamed, args), not (self, ...)"),
        ("torch._inductor", "removed", "has no attribute 'compute_last_usage'"),
    ],
)
def test_one_mismatch_applies_none_and_says_so_once(package, change, cause):
    lines = run_python(PROGRAM, package, change).stderr.splitlines()
    (message,) = (line for line in lines if line.startswith("recscope:"))
    assert "this is off: labels inside" in message
    assert cause in message


def test_a_variable_turns_the_patches_off():
    result = run_python(PROGRAM, "torch._dynamo", "nothing", RECSCOPE_PATCH_COMPILERS="0")
    assert "recscope:" not in result.stderr
