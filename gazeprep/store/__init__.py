"""The store on disk: a Zarr v3 group with one row for each sample in every array, and the images in shards."""
