"""The repositories that recscope needs, for its own WORKSPACE or another's."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":cuda.bzl", "cuda_repository")
load(":libtorch.bzl", "libtorch_repository", "python_repository")

def recscope_repositories():
    """LibTorch, Python and CUDA's headers. rules_cc is the one that Bazel itself declares."""
    maybe(libtorch_repository, name = "libtorch")
    maybe(python_repository, name = "local_python")
    maybe(cuda_repository, name = "local_cuda_headers")

def recscope_test_repositories():
    """GoogleTest and Google Benchmark, at the versions that Debian 12 has."""
    http_archive(
        name = "com_google_googletest",
        sha256 = "81964fe578e9bd7c94dfdb09c8e4d6e6759e19967e397dbea48d1c10e45d0df2",
        strip_prefix = "googletest-release-1.12.1",
        urls = ["https://github.com/google/googletest/archive/refs/tags/release-1.12.1.tar.gz"],
    )
    http_archive(
        name = "com_github_google_benchmark",
        sha256 = "6430e4092653380d9dc4ccb45a1e2dc9259d581f4866dc0759713126056bc1d7",
        strip_prefix = "benchmark-1.7.1",
        urls = ["https://github.com/google/benchmark/archive/refs/tags/v1.7.1.tar.gz"],
    )
