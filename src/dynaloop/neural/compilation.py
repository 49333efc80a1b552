"""How compiled code is run: in single precision, and cached on disk between processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from dynaloop.neural.disk_cache import use_disk_cache

# On a CPU these shorten the time to compile a round, and it runs nearly as fast.
QUICK_COMPILE: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}
if jax.__version_info__ < (0, 11):  # XLA's other options come and go, and it refuses unknown ones
    QUICK_COMPILE |= {
        "xla_cpu_experimental_ynn_fusion_type": "",
        "xla_cpu_use_fusion_emitters": False,
    }


@contextmanager
def compiled_context() -> Iterator[None]:
    use_disk_cache()
    with jax.enable_x64(False):
        yield


def single_precision(tree: Any) -> Any:
    def convert(value: Any) -> np.ndarray:
        value = np.asarray(value)
        return value.astype(np.float32 if value.dtype.kind == "f" else np.int32, copy=False)

    with np.errstate(over="ignore"):  # infinity then shows as a diverged round
        return jax.tree.map(convert, tree)
