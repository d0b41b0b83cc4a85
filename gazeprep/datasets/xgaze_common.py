"""What ETH-XGaze's raw and pre-normalized releases share."""

import numpy as np

from gazeprep._util.arrays import Array
from gazeprep.datasets.account import Account
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.published import PublishedRelease

CAMERAS = np.array([f"cam{number:02d}" for number in range(18)], object)


class XGazeRelease(PublishedRelease):
    name = "xgaze"
    subject_spelling = "subject0000 to subject0119, without 11, 17, 34, 42, 53, 71, 77, 89, 93 and 117"

    def _split(self, subject: str, folder: str) -> str | None:
        """The split that a folder's name gives, or else the subject's official one."""
        manifest = load_manifest(self.name)
        if (named := manifest["split_aliases"].get(folder, folder)) in manifest["splits"]:
            return str(named)
        return next((split for split, members in manifest["splits"].items() if subject in members), None)

    def _open_account(self, frame: Array, camera: Array) -> Account:
        """The account of the selected cameras' rows, less the stride. Rows numbered -1 stay, to be reported."""
        account = Account(self.root, len(frame))
        unselected = [number for number, name in enumerate(CAMERAS) if name not in self._cameras]
        account.kept = ~np.isin(camera, unselected)
        account.skip((frame >= 0) & (camera >= 0) & (frame % self._stride != 0), "stride")
        return account
