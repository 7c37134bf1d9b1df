"""Making the allocator suit a process that handles arrays of a few megabytes, round after round."""

import numpy as np

KEPT_BYTES = 31 * 2**20  # about the largest block that glibc learns from


def keep_freed_memory() -> None:
    """glibc hands memory back, only to fault it in again, until it has freed one larger block."""
    np.empty(KEPT_BYTES, np.uint8)
