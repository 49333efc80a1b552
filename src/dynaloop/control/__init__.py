"""Dyna for continuous spaces."""

import os

# JAX's sums round differently on each number of threads, so a seed's run would depend on the
# machine's cores. It reads this at its first computation. Seeds use further cores as processes.
os.environ.setdefault("PJRT_NPROC", "1")
