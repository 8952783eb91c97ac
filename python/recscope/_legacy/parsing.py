"""Parsing TorchScript with Python's parser, within limits of size and nesting."""

import ast
import itertools
import re
import symtable
import sys
import warnings
from collections.abc import Mapping

from recscope._legacy import limits
from recscope._legacy.report import MigrationError

_BLOCKS = (ast.If, ast.For, ast.While, ast.With)

# Strings, and the words that Python reserves but TorchScript allows as names.
_RESERVED = re.compile(
    rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
    rb"|\b(async|await|except|finally|from|lambda|nonlocal|try|yield)\b"
)
_TOKEN = re.compile(rb"\w+|[^ ]")

# Python's parser stops at 100 levels of indentation, and TorchScript indents by two spaces.
_LAYER_LEVELS = 50
_MARGIN = 2 * _LAYER_LEVELS
_DEEP_BLOCK = re.compile(rb"^(?: {%d}.*\n)+" % _MARGIN, re.MULTILINE)


def check_tokens(code: Mapping[str, bytes]) -> None:
    left = limits.MAX_TOKENS
    for name, text in code.items():
        left -= sum(1 for _ in itertools.islice(_TOKEN.finditer(text), left + 1))
        if left < 0:
            raise limits.exceeded(name, f"{limits.MAX_TOKENS:,} tokens for all code")


def parse(name: str, text: bytes) -> ast.Module:
    # Reserved words become upper case. That keeps their length, so the tree's positions hold for
    # the real text.
    masked = _RESERVED.sub(lambda match: match[0].upper() if match[1] else match[0], text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = _parse_in_layers(name, masked, first_line=1, layer=0)
    except MigrationError:
        raise
    except (SyntaxError, ValueError) as error:
        raise MigrationError(f"cannot parse the archive's {name}: {error}") from error
    except (MemoryError, RecursionError) as error:  # The parser raises either for a full stack.
        raise MigrationError(
            f"cannot parse the archive's {name}: it exceeds the limit of "
            f"{limits.MAX_EXPRESSION_DEPTH} levels in an expression, or memory ran out"
        ) from error
    _check_depth(name, tree)
    return tree


def _parse_in_layers(name: str, text: bytes, first_line: int, layer: int) -> ast.Module:
    """Parse each deeply indented block on its own, and put it in the place of a `pass`."""
    if layer * _LAYER_LEVELS > limits.MAX_BLOCK_DEPTH + limits.MAX_EXPRESSION_DEPTH:
        raise _too_many_blocks(name)
    blocks: dict[int, list[ast.stmt]] = {}
    line, done = first_line, 0

    def set_aside(match: re.Match[bytes]) -> bytes:
        nonlocal line, done
        line, done = line + text.count(b"\n", done, match.start()), match.start()
        block = match[0][_MARGIN:].replace(b"\n" + b" " * _MARGIN, b"\n")
        blocks[line] = _parse_in_layers(name, block, line, layer + 1).body
        return b" " * _MARGIN + b"pass" + b"\n" * block.count(b"\n")

    shallow = _DEEP_BLOCK.sub(set_aside, text)
    try:
        if sys.version_info < (3, 11):
            # Where ast.parse would overflow the C stack, this raises RecursionError.
            symtable.symtable(shallow.decode(), name, "exec")
        tree = ast.parse(shallow, name)
    except SyntaxError as error:
        error.lineno = (error.lineno or 1) + first_line - 1
        raise
    if layer or blocks:
        for node in ast.walk(tree):
            if isinstance(node, ast.expr | ast.stmt):
                _move(node, first_line - 1, layer * _MARGIN)
        for node in list(ast.walk(tree)):
            for body in (getattr(node, "body", None), getattr(node, "orelse", None)):
                match body:
                    case [ast.Pass(lineno=start)] if start in blocks:
                        body[:] = blocks.pop(start)
    if blocks:
        raise SyntaxError(f"unexpected indent in line {min(blocks)}")
    return tree


def _move(node: ast.expr | ast.stmt, lines: int, columns: int) -> None:
    assert node.end_lineno is not None and node.end_col_offset is not None
    node.lineno += lines
    node.end_lineno += lines
    node.col_offset += columns
    node.end_col_offset += columns


def _check_depth(name: str, tree: ast.Module) -> None:
    pending: list[tuple[ast.AST, int, int]] = [(tree, 0, 0)]
    while pending:
        node, blocks, others = pending.pop()
        if isinstance(node, _BLOCKS):
            blocks += 1
        elif isinstance(node, ast.expr | ast.stmt | ast.pattern):
            others += 1
        if blocks > limits.MAX_BLOCK_DEPTH:
            raise _too_many_blocks(name)
        if others > limits.MAX_EXPRESSION_DEPTH:
            raise limits.exceeded(name, f"{limits.MAX_EXPRESSION_DEPTH} levels in an expression")
        pending += ((child, blocks, others) for child in ast.iter_child_nodes(node))


def _too_many_blocks(name: str) -> MigrationError:
    return limits.exceeded(name, f"{limits.MAX_BLOCK_DEPTH:,} nested blocks")
