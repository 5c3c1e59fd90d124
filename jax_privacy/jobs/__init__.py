"""A run in its folder, from its first update to its release, however often it is stopped."""
