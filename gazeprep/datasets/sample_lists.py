"""The documented import path of `read_sample_lists`."""

from gazeprep.datasets.mpii.sample_lists import read_sample_lists as read_sample_lists
