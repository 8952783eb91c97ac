"""What a migration tells its caller."""

from dataclasses import dataclass


class MigrationError(ValueError):
    """The file cannot be migrated. The message is one line."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))  # A record's name may have line breaks.


class MigrationWarning(UserWarning):
    """The new archive works, but still calls legacy operators."""


@dataclass(frozen=True)
class Use:
    """One call of a legacy operator in an archive's code."""

    operator: str
    file: str
    line: int
    function: str
    reason: str | None = None
    """Why the call has to stay as it is. None if it can be converted."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"

    def __str__(self) -> str:
        why = f" (not convertible: {self.reason})" if self.reason else ""
        return f"{self.place}: {self.operator}{why}"


@dataclass(frozen=True)
class Report:
    converted: tuple[Use, ...]
    left: tuple[Use, ...]

    def __str__(self) -> str:
        return f"legacy calls: {len(self.converted)} converted, {len(self.left)} left"
