"""Choosing how an update is spread over devices and steps, which changes only speed and memory."""
