import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gazeprep.evaluation.mistakes import find_mistake
from gazeprep.geometry import gaze_to_pitchyaw, pitchyaw_to_gaze


def laptop(rng, count):
    """Radians of people who look down at a screen, and those labels in two frames."""
    angles = np.radians(rng.uniform([-19, -19], [1, 19], (count, 2)))
    to_camera = Rotation.from_rotvec(np.radians(rng.normal(0, 7, (count, 3))))
    return angles, {"norm": pitchyaw_to_gaze(angles), "camera": to_camera.apply(pitchyaw_to_gaze(angles))}


def slips(angles, truths, frame="norm"):
    mistake = find_mistake(pitchyaw_to_gaze(angles), angles, frame, truths)
    return " and ".join(mistake.slips) if mistake else None


@pytest.mark.parametrize("seed", range(3))
def test_each_slip_of_a_model_with_an_error_of_five_degrees_is_named(seed):
    rng = np.random.default_rng(seed)
    angles, truths = laptop(rng, 500)
    said = angles + np.radians(rng.normal(0, 4, angles.shape))
    assert slips(said, truths) is None
    assert slips(said[:, ::-1], truths) == "pitch and yaw are swapped"
    assert slips(said * [-1, 1], truths) == "the sign of pitch is flipped"
    assert slips(said * [1, -1], truths) == "the sign of yaw is flipped"
    assert slips(-said, truths) == "the signs of pitch and yaw are flipped"
    assert slips(np.radians(said), truths) == "the angles are in radians, not degrees"
    assert (
        slips(np.degrees(said[:, ::-1]), truths)
        == "the angles are in degrees, not radians and pitch and yaw are swapped"
    )
    assert slips(said, truths, "camera") == "the predictions are in the norm frame, not camera"
    assert slips(gaze_to_pitchyaw(truths["camera"]), truths) == "the predictions are in the camera frame, not norm"
    assert find_mistake(-pitchyaw_to_gaze(said), None, "norm", truths).slips == ["the sign of the vector is flipped"]


@pytest.mark.parametrize("count", [3, 12, 40, 500])
def test_a_merely_bad_model_is_not_accused(count):
    rng = np.random.default_rng(count)
    for _ in range(8):
        angles, truths = laptop(rng, count)
        noise = rng.normal(size=angles.shape)
        models = {
            "noisy": angles + np.radians(20) * noise,
            "random": noise,
            "shuffled": rng.permutation(angles),
            "constant": np.full_like(angles, rng.uniform(-0.5, 0.5)),
            "timid": 0.3 * angles + np.radians(2) * noise,
            "biased": angles + np.radians(rng.uniform(-20, 20, 2) + 3 * noise),
            "biased to the other side": angles + np.radians([18, 0]) + np.radians(2) * noise,
        }
        assert {name: found for name, said in models.items() if (found := slips(said, truths))} == {}
