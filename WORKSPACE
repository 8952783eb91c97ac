workspace(name = "recscope")

load("//tools/bazel:repositories.bzl", "recscope_repositories", "recscope_test_repositories")

recscope_repositories()

recscope_test_repositories()
