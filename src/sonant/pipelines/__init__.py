"""The Python API. Each command is a thin call of a function here."""
