"""Folders that TensorFlow Datasets has prepared."""
