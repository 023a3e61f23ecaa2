"""Compares Plimsoll with transformers on published models' small files: see check_files and check_chats."""
