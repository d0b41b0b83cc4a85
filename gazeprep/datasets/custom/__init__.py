"""A lab's own pictures, videos and tables: their reader and its manifest."""
