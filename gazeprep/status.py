"""What became of a row. The numbers are part of the store format."""

from enum import IntEnum


class Status(IntEnum):
    """0 is good, 1 to 9 are faults of the media, 10 to 19 of detection, and from 20 of a view."""

    OK = 0
    MISSING_FILE = 1
    UNREADABLE = 2
    WRONG_SIZE = 3
    WRONG_FRAME_COUNT = 4
    MISSING_FRAME = 5
    NO_FACE = 10
    WRONG_FACE = 11  # faces were found, but not where the annotations have the subject
    AMBIGUOUS_FACE = 12  # several faces, a label, and nothing that says whose it is
    NO_GEOMETRY = 20  # the annotations or the landmarks do not determine this view
    OUTSIDE_PICTURE = 21
    BEYOND_MASTER = 22  # the master or patch that it is cut from lacks the area or the detail
    NOT_WRITTEN = 255

    @property
    def label(self) -> str:
        """The name that summaries and logs use."""
        return self.name.lower()


# Faults of the media, which a later build tries again.
BAD_MEDIA = tuple(status for status in Status if Status.OK < status < Status.NO_FACE)
