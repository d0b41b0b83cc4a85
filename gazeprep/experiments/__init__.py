"""Tables of results from one manifest: its stores, runs and scores."""
