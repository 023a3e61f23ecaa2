"""Prints the results of a script's checks, and turns them into its exit status."""

from collections.abc import Sequence

Check = tuple[bool, str]  # whether it held, and what was found


def report(checks: Sequence[Check]) -> int:
    """Prints each check, and returns the exit status."""
    for held, text in checks:
        print(f"{'ok    ' if held else 'FAILED'}  {text}", flush=True)
    return 0 if all(held for held, _ in checks) else 1
