"""What ETH-XGaze's raw and pre-normalized releases share."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.account import Account
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.published import PublishedRelease

SUBJECT = r"subject\d{4}"
CAMERAS = np.array(load_manifest("xgaze").cameras, object)  # by number


class XGazeRelease(PublishedRelease):
    """The splits and the choice of cameras, for both readers."""

    name = "xgaze"

    def _split(self, subject: str, folder: str) -> str | None:
        """The split that a folder's name gives, or else the subject's official one."""
        manifest = load_manifest(self.name)
        if (named := manifest.split_aliases.get(folder, folder)) in manifest.splits:
            return named
        return next((split for split, members in manifest.splits.items() if subject in members), None)

    def _open_account(self, frame: Array, camera: Array) -> Account:
        """The account of the selected cameras' rows, less the stride. Rows numbered -1 stay, to be reported."""
        account = Account(self.root, len(frame))
        unselected = [number for number, name in enumerate(CAMERAS) if name not in self._cameras]
        account.kept = ~np.isin(camera, unselected)
        account.skip((frame >= 0) & (camera >= 0) & (frame % self._stride != 0), "stride")
        return account
