"""Names that the job writes and the reader knows, and the characters that any name may hold."""

# The scope that `run --modules` puts around torch.compile's own work.
COMPILING = "(compiling)"


def printable(text: str | bytes | None) -> str | None:
    """Return a name or args as a plain str that a file or a saved graph can hold."""
    if text is None:
        return None
    encoded = text if isinstance(text, bytes) else text.encode(errors="backslashreplace")
    return encoded.decode(errors="backslashreplace").replace("\0", "\\x00")
