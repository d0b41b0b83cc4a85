"""GazeCapture: its reader, its manifest, and the FAZE supplement that gives it 3D labels."""
