"""From files or arrays to the pixels that a model takes."""
