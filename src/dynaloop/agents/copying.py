"""Pickling for objects that write to their arrays."""

import pickle


class OwnsItsArrays:
    """Pickles as one block of bytes, so that a copy can write to its arrays.

    joblib, Dask and Ray hand large arrays to their workers as shared, read-only memory.
    """

    def __getstate__(self) -> bytes:
        return pickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
