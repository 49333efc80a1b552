"""What every other layer shares: budget, contracts, errors, settings and storage."""
