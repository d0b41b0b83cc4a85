"""A trained model, or just its preprocessing, on frames in memory, files and cameras."""
