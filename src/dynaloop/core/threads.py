"""Keeping linear algebra to one thread.

On a busy machine, threads that wait for each other make small products 100 times slower.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_users_variables = set(os.environ)
from threadpoolctl import ThreadpoolController  # noqa: E402

for _name in set(os.environ) - _users_variables:  # that import sets one
    del os.environ[_name]


@cache
def _controller(with_scipy: bool) -> ThreadpoolController:
    """It finds the libraries that are loaded, and SciPy brings one of its own."""
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield
