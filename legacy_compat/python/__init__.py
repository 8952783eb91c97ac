"""Moving off tensor handles. Installed as recscope._legacy."""
