"""The threads of one extraction."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

BATCHES_A_THREAD = 4  # evens out the load, at little cost in hand-overs


class Workers(ThreadPoolExecutor):
    """Each task computes its own part alone, so no value depends on the number of threads."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, thread_name_prefix="fedlung-radiomics")
        self.threads = threads

    def in_batches(self, task: Callable[[int], Result], count: int) -> list[Result]:
        """The results of `task` for 0 to `count` - 1."""
        size = count // (BATCHES_A_THREAD * self.threads) + 1
        batches = [range(start, min(start + size, count)) for start in range(0, count, size)]
        done = self.map(lambda batch: [task(index) for index in batch], batches)
        return [result for results in done for result in results]
