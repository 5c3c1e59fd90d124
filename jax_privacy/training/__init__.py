"""What an update computes and how it is laid out, and running a model over a split."""
