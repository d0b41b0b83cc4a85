"""MPIIFaceGaze: its reader, its manifest and the sample lists of its 45,000-sample protocol."""
