"""EYEDIAP: its reader, the parsers of its text files and its manifest."""
