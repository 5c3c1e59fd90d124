"""Measuring a lower bound on ε, by training with canaries and then guessing which were in."""
