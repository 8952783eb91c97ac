"""A repository of the CUDA headers that this machine has, if any."""

load(":libtorch.bzl", "find_python")

_BUILD = """\
load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "headers",
    hdrs = glob(["include/**"], allow_empty = True),
    defines = {defines},
    includes = ["include"],
    visibility = ["//visibility:public"],
)
"""

def _cuda_impl(ctx):
    result = ctx.execute([find_python(ctx), ctx.path(Label("//python:recscope/_plugin/cuda_headers.py"))])
    if result.return_code != 0:
        fail("The search for CUDA's headers failed.\n" + result.stderr)
    found = json.decode(result.stdout)
    for name, path in found["headers"].items():
        ctx.symlink(path, "include/" + name)
    if found["missing"]:
        # buildifier: disable=print
        print("recscope is built without %s: no headers were found." % " and ".join(found["missing"]))
    ctx.file("BUILD.bazel", _BUILD.format(defines = found["defines"]))

cuda_repository = repository_rule(
    implementation = _cuda_impl,
    configure = True,
    environ = ["CUDA_HOME", "CUDA_PATH", "RECSCOPE_CUDA"],
)
