"""The parts of bench/gpu-check. All but pytorch_peer.py need only Python 3.10 and its standard library."""
