"""Limits on what is read into memory, so that a small file cannot exhaust it or the stack.

docs/migration.md states them.
"""

from recscope._legacy.report import MigrationError

MIB = 2**20

# These three are totals for an archive.
MAX_CODE_BYTES = 128 * MIB
MAX_PICKLE_BYTES = 512 * MIB
# Parsing takes 500 to 1,000 bytes for each token, however short that is.
MAX_TOKENS = 5_000_000

# The depth of `if`, `for`, `while` and `with`. TorchScript writes each `elif` one level deeper.
MAX_BLOCK_DEPTH = 1000
# The depth of all other syntax, which is followed by recursion.
MAX_EXPRESSION_DEPTH = 100


def exceeded(record: str, limit: str) -> MigrationError:
    return MigrationError(f"the archive's {record} exceeds the limit of {limit}")
