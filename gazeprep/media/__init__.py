"""Pictures and videos: their headers, decoding, resampling and writing."""
