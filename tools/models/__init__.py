"""The model generator. All but make_gguf.py need only the standard library."""
