"""ETH-XGaze has a reader for each form in which a lab may have it. `reader` describes the dataset and chooses one.

raw.py                  the pictures, with their annotations and calibration
patches.py              the normalized patches alone
annotated_patches.py    the patches, with the annotations and calibration beside them
"""
