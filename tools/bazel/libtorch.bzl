"""Repository rules that find LibTorch and Python on this machine.

RECSCOPE_PYTHON names the interpreter (default: python3). LibTorch is the one
inside its torch package, or the unpacked one that LIBTORCH_ROOT names.
"""

# Each with the directory of the repository that it goes into.
_HEADER_DIRECTORIES = {
    "ATen": "include",
    "c10": "include",
    "caffe2": "include",
    "fmt": "include",
    "kineto": "include",
    "pybind11": "pybind11",
    "torch": "include",
}

_LIBTORCH_BUILD = """\
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["torch_version.txt"])

cc_library(
    name = "libtorch",
    hdrs = glob(["include/**/*.h"]),
    # at::RecordFunction has a field that only debug builds have, so all code
    # that sees it must match a release LibTorch, in every configuration.
    defines = ["NDEBUG"],
    includes = ["include", "include/torch/csrc/api/include"],
    linkopts = {linkopts},
)

# Every torch comes with these headers, so the build needs nothing else.
cc_library(
    name = "pybind11",
    hdrs = glob(["pybind11/**/*.h"]),
    includes = ["pybind11"],
)
"""

_PYTHON_BUILD = """\
load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

exports_files(["python"])

cc_library(
    name = "headers",
    hdrs = glob(["include/**/*.h"]),
    includes = ["include"],
)
"""

def _quote(word):
    return "'" + word.replace("'", "'\\''") + "'"

def _user_path(ctx, text):
    if text.startswith("~/"):
        text = ctx.getenv("HOME") + text[1:]
    return ctx.path(text) if text.startswith("/") else ctx.workspace_root.get_child(text)

def find_python(ctx):
    """Finds the interpreter that RECSCOPE_PYTHON names.

    Args:
      ctx: A repository rule's context.

    Returns:
      Its path.
    """
    name = ctx.getenv("RECSCOPE_PYTHON", "python3")
    python = _user_path(ctx, name) if "/" in name else ctx.which(name)
    if not python or not python.exists:
        fail("There is no Python at '%s'. Set RECSCOPE_PYTHON to one that has torch." % name)
    return python

def _ask_python(ctx, modules, expression):
    python = find_python(ctx)
    result = ctx.execute([python, "-c", "import %s; print(%s)" % (modules, expression)])
    if result.return_code != 0:
        fail("%s cannot import %s. Set RECSCOPE_PYTHON or LIBTORCH_ROOT.\n%s" %
             (python, modules, result.stderr))
    return result.stdout.strip().splitlines()[-1]

def _version(ctx, root):
    for name in ["version.py", "build-version"]:
        if root.get_child(name).exists:
            # Reading the file also makes Bazel notice an upgrade in place.
            text = ctx.read(root.get_child(name), watch = "yes")
            return text.split("__version__ = ")[-1].splitlines()[0].strip("'\" ")
    fail("%s has no build-version file. Is it an unpacked LibTorch?" % root)

def _libtorch_impl(ctx):
    root = _user_path(ctx, ctx.getenv("LIBTORCH_ROOT") or
                           _ask_python(ctx, "torch", "torch.__path__[0]"))
    library = root.get_child("lib", "libtorch_cpu.so")
    if not library.exists:
        fail("%s does not exist. LIBTORCH_ROOT must hold lib/ and include/." % library)

    # conda-forge's package links to the libraries in its prefix, where the
    # headers and LibTorch's own dependencies are too.
    lib = library.realpath.dirname
    for name, parent in _HEADER_DIRECTORIES.items():
        for include in [root.get_child("include"), lib.dirname.get_child("include")]:
            if include.get_child(name).exists:
                ctx.symlink(include.get_child(name), parent + "/" + name)
                break

    ctx.file("torch_version.txt", _version(ctx, root), executable = False)
    ctx.file("BUILD.bazel", _LIBTORCH_BUILD.format(linkopts = [
        _quote("-L%s" % lib),
        _quote("-Wl,-rpath,%s" % lib),
        "-Wl,--allow-shlib-undefined",
        "-ltorch_cpu",
        "-lc10",
    ]))

def _python_impl(ctx):
    ctx.symlink(_ask_python(ctx, "sysconfig", "sysconfig.get_path('include')"), "include")

    # A script, since a link would lose the interpreter's virtual environment.
    executable = _ask_python(ctx, "sys", "sys.executable")
    ctx.file("python", "#!/bin/sh\nexec %s \"$@\"\n" % _quote(executable))
    ctx.file("BUILD.bazel", _PYTHON_BUILD)

libtorch_repository = repository_rule(implementation = _libtorch_impl, configure = True)

python_repository = repository_rule(implementation = _python_impl, configure = True)
