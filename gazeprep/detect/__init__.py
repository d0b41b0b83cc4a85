"""Finding faces: the `Detector` protocol, InsightFace, and the search for the subject."""
