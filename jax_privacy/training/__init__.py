"""From a plan, a model and records to trained weights."""
