"""Plumbing that knows nothing of gaze data."""
