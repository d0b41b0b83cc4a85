"""The errors a user is meant to read."""


class GazeprepError(Exception):
    """A failure whose message names the file and the cause. The command line exits with 1."""


class UsageError(GazeprepError, ValueError):
    """Options that cannot work. The command line exits with 2."""


class StoreError(GazeprepError):
    """A store that is missing, unfinished, damaged or was replaced while open."""


class LaterStoreError(StoreError):
    """A store that only a later release of gazeprep can read."""
