"""Images whose folders are their classes."""
