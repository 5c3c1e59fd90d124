"""Where a config becomes objects: the plan, the data, the model and its starting weights."""
