"""The mechanism and its accounting: the plan, the secret, sampling, clipping and noise."""
