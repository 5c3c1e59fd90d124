"""Labelled images with random access by index, their views, and reading ahead."""
