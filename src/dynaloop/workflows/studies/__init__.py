"""The pages of sweeps and comparisons."""
