"""The part of rules_python that Bazel's own tools load."""

# buildifier: disable=native-py

py_binary = native.py_binary
py_library = native.py_library
py_test = native.py_test
