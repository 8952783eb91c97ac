"""What opens scopes: the parts of record_function that are Python, and module labels."""
