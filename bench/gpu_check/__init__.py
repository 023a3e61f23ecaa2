"""The parts of bench/gpu-check. They need Python 3.10 and its standard library alone."""
