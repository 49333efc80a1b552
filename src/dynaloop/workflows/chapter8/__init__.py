"""The experiments of Sutton and Barto's chapter 8."""
