"""Membership inference on a finished model."""
