"""EVE: its reader and its manifest."""
