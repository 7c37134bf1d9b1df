"""How a simulation uses the cores: a site on each, rather than all of them on one product."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
from threadpoolctl import threadpool_limits

# glibc hands freed memory back to the system, only to fault it in again for the next gradient,
# unless it has once freed a larger block. This is about the largest that it learns from.
KEPT_BYTES = 31 * 2**20


@contextmanager
def site_threads(cores: int) -> Iterator[ThreadPoolExecutor]:
    """NumPy's and torch's own pools spin while they wait, and starve each other tenfold."""
    np.empty(KEPT_BYTES, np.uint8)
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1, "blas"))
        pool = ThreadPoolExecutor(cores, thread_name_prefix="fedlung-site")
        stack.callback(pool.shutdown, cancel_futures=True)
        yield pool
