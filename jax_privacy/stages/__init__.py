"""From settings to a planned run: `asked`, `data`, `network` and `planned`, each frozen."""
