"""Thread pools for ordered mapping and for prefetching."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from surgzoo.utils.console import track_progress

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_threaded[T, R](function: Callable[[T], R], items: Iterable[T], description: str = "") -> Iterable[R]:
    """Map `function` over `items` on one thread per core, in order and with a bounded number of pending results.

    This suits image decoding, which releases the GIL. With a `description`, a sequence gets a progress bar.
    """

    def generate_results() -> Iterator[R]:
        futures: deque[Future[R]] = deque()
        with ThreadPoolExecutor(CPU_COUNT) as pool:
            for item in items:
                futures.append(pool.submit(function, item))
                if len(futures) > 2 * CPU_COUNT:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()

    if description and isinstance(items, Sequence):
        return track_progress(generate_results(), len(items), description)
    return generate_results()


def prefetch_items[T](items: Iterable[T], depth: int = 4) -> Generator[T, None, None]:
    """Yield `items`, producing up to `depth` of them in advance on another thread. Closing stops that thread."""
    iterator = iter(items)

    def fetch_next() -> list[T]:
        return list(islice(iterator, 1))  # empty once the iterator is exhausted

    with ThreadPoolExecutor(1) as pool:
        futures = deque(pool.submit(fetch_next) for _ in range(depth))
        try:
            while fetched := futures.popleft().result():
                futures.append(pool.submit(fetch_next))
                yield fetched[0]
        finally:
            pool.shutdown(cancel_futures=True)
