"""Scoring predictions against a store's labels."""
