"""Gaze360: its reader and its manifest."""
