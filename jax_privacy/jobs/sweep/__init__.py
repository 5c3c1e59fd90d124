"""Running a grid of configs, and reporting it as a table and a plot."""
