"""Training agents, and measuring them against a rival."""
