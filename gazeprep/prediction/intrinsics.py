"""The camera of frames that are given in memory."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gazeprep._util.arrays import Array
from gazeprep._util.file_errors import BadFile
from gazeprep._util.paths import PathLike
from gazeprep.datasets.calibration import Calibration, checked_intrinsics
from gazeprep.datasets.custom.cameras import read_plausible_calibration
from gazeprep.datasets.manifest import load_manifest
from gazeprep.datasets.plausibility import Geometry
from gazeprep.datasets.table import lens_columns
from gazeprep.errors import UsageError
from gazeprep.geometry import intrinsics_from_fov


class Intrinsics:
    """A camera, as one of `K`, `fov` and `calibration` gives it. See `Preprocessor.like`.

    Attributes:
        size: The width and height that its frames must have, if the calibration says.
    """

    def __init__(self, K: ArrayLike | None, fov: float | None, calibration: PathLike | None):
        if sum(given is not None for given in (K, fov, calibration)) != 1:
            raise UsageError(
                "gaze angles depend on the camera's focal length. Give one of these: --fov DEGREES (across the "
                "picture's width), --calibration FILE, or in Python the matrix K."
            )
        self._fov = load_manifest("custom").options["fov"].declaration().checked("fov", fov)
        self._source = Path("K" if calibration is None else calibration).expanduser()
        self._calibration = None if calibration is None else read_plausible_calibration(self._source)
        if K is not None:
            try:
                self._calibration = Calibration(checked_intrinsics(self._source, numbers("K", K)), np.zeros(5))
            except BadFile as error:
                raise UsageError(str(error)) from None
        self.size = self._calibration.size if self._calibration else None

    def columns(self, size: tuple[int, int]) -> dict[str, Array]:
        """A `Table`'s K and lens for frames of this width and height. Raises UsageError if they do not fit."""
        if self._calibration is None:
            return {"K": intrinsics_from_fov(self._fov, *size)}
        if self.size not in (None, size):
            raise UsageError("the frame is {} x {}, but {} is for {} x {}".format(*size, self._source, *self.size))
        K = self._calibration.K
        try:
            Geometry.of_camera(K, size, is_stated=self.size is not None).require_plausible(self._source)
        except BadFile as error:
            raise UsageError(str(error)) from None
        return {"K": K} | lens_columns(self._calibration.lens)


def numbers(name: str, values: ArrayLike) -> Array:
    """A copy of `values` as floats. Raises UsageError, naming the argument, if they are not all finite numbers."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise UsageError(f"{name} must be finite numbers, not {values!r:.80}")
    return array
