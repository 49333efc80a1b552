"""Many runs at once: sweeping a grid of settings, and comparing what comes out."""
