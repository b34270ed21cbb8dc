"""What a task does for the Python worker that Spark keeps for the next one."""

import gc

_MOST_OBJECTS = 20_000


def freeze_objects() -> None:
    """Spark collects garbage after every task.

    Walking through all of Numba and pandas each time would take longer than a small task does.
    """
    if (
        len(gc.get_objects()) > _MOST_OBJECTS
    ):  # Those not frozen. Counting the others is a walk too.
        gc.collect()
        gc.freeze()
