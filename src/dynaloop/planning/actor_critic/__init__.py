"""An actor and its critic, trained on imagined rollouts."""
