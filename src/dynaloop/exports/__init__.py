"""Policies as Python or C99 files that need nothing else."""
