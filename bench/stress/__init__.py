"""The parts of soak.py: its requests, its three kinds of client, and the server that they call."""
