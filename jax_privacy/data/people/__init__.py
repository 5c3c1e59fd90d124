"""Who each image is of, so that a record can be a person."""
