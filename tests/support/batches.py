"""The ids in batches, whichever reader made them."""

import numpy as np

READERS = {"numpy": iter, "tensorflow": lambda batches: batches.to_tf()}


def ids_by_batch(batches):
    features = (batch[0] if isinstance(batch, tuple | list) else batch for batch in batches)
    return [np.asarray(batch["id"]).tolist() for batch in features]


def ids(batches):
    return [n for batch in ids_by_batch(batches) for n in batch]
