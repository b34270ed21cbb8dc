"""What a task does for the Python worker that Spark keeps for the next one."""

import gc


def freeze_objects() -> None:
    """Spark collects garbage after every task.

    Walking through all of Numba and pandas each time would take longer than a small task does.
    """
    if gc.get_freeze_count() < len(gc.get_objects(generation=2)):
        gc.collect()
        gc.freeze()
