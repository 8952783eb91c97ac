"""A stack frame: the line of a function that a sample, a close-up or a note refers to."""

from typing import NamedTuple


class Frame(NamedTuple):
    parent: int
    file: str
    line: int
    function: str
    is_library: bool  # It is also True for generated code.
    module: str = ""  # A library's file as it is imported, such as "torch/optim/adam.py".

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"
