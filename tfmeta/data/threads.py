"""Decoding on all cores. `Executor.map` would take in every item at once."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")
_PARTS_PER_THREAD = 8


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """Like `map`, while threads work on about so many further items."""
    threads, items = loky.cpu_count(), iter(items)
    each = max(1, ahead // (_PARTS_PER_THREAD * threads))
    pending: collections.deque[Future[list[Result]]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        while part := list(itertools.islice(items, each)):
            pending.append(pool.submit(lambda part: [function(item) for item in part], part))
            if len(pending) * each > max(ahead, threads):
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
