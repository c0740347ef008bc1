"""What a learner is asked to solve."""

from typing import Any, NamedTuple


class Task(NamedTuple):
    """Arrays or tensors for one task or, with one more leading axis, for a stack of tasks."""

    support: Any  # images [N, H, W, C] from 0 to 255, or their embeddings
    support_labels: Any  # one-hot [N, way]
    query: Any
    query_labels: Any
