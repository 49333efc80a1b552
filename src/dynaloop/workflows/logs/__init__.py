"""What the experiments on logs share."""
