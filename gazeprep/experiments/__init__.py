"""Tables of results from one manifest: its stores, runs and scores."""

DEFAULT_FOLDER = "runs/experiments"
