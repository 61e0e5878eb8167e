"""Using a second core, for work in NumPy, Arrow or hashlib that lets other threads run."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

T = TypeVar("T")


def in_background(function: Callable[..., T], *arguments: Any) -> "Future[T]":
    """Starts the call in a thread of its own, which ends with it."""
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function, *arguments)
    finally:
        pool.shutdown(wait=False)


def one_ahead(items: Generator[T]) -> Iterator[T]:
    """Yields the items, and makes the next in a thread while the caller works on this one."""
    with closing(items), ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while True:
            item = coming.result()
            if item is None:
                return
            coming = pool.submit(next, items, None)
            yield item


def mapped_in_parallel(function: Callable[[Any], T], items: Iterable[Any]) -> Iterator[T]:
    """Works as `map` does, on two threads. Unlike a pool's, it takes only a few items at a time."""
    with ThreadPoolExecutor(2) as pool:
        coming: deque[Future[T]] = deque()
        for item in items:
            coming.append(pool.submit(function, item))
            if len(coming) > 2:
                yield coming.popleft().result()
        for future in coming:
            yield future.result()
