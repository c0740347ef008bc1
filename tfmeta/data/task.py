"""What a learner is asked to solve."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Task(NamedTuple):
    """Arrays or tensors for one task or, with one more leading axis, for a stack of tasks."""

    support: Any  # images [N, H, W, C] from 0 to 255, or their embeddings
    support_labels: Any  # one-hot [N, way]
    query: Any
    query_labels: Any

    def taken_from(self, take: Callable[[Any], Any]) -> "Task":
        """For a task that holds positions: the same with the examples that `take` finds there."""
        return self._replace(support=take(self.support), query=take(self.query))


class Batch(NamedTuple):
    """The input of one training step. Tasks may share images, which are then embedded once."""

    images: Any  # uint8 [N, H, W, C]
    tasks: Task  # a stack, with positions in `images` as its support and query
    groups: Any = None  # if the method knows groups: each query's, as a number
