"""The parts of published_files.py."""
