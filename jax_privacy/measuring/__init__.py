"""What is measured through the gate: features and classes before training, and scores after it."""
