"""What is measured privately: features and classes before training, and scores after it."""
