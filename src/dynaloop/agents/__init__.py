"""What every agent shares: the learning loop, drivers, callbacks and logs."""
