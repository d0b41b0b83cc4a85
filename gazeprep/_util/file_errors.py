"""Telling a bad file from a failing disk."""

import errno

# These concern one file. Any other error (EIO, ESTALE, ...) concerns the disk, and must not pass for bad data.
FILE_ERRNOS = frozenset(
    {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG}
)
