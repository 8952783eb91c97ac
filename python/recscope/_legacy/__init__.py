"""Moving off tensor handles."""
