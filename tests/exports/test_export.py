"""Each format is read as its consumers read it, and compared with the store as plain zarr reads that."""

import json
import shutil
import subprocess
import sys

import cv2
import h5py
import numpy as np
import pytest
import zarr

import gazeprep
from gazeprep.errors import GazeprepError, UsageError
from gazeprep.exports.formats import FORMATS, Format
from support.sharing_tools import contents, flip_byte, run
from support.sharing_tools import stock as stock

MIRROR = np.diag([-1.0, 1, 1])


class Truth:
    def __init__(self, store):
        self._group = zarr.open_group(store, mode="r")
        self.keys = self._group["key"][:].tolist()

    def __call__(self, name, keys):
        return self._group[name][:][[self.keys.index(key) for key in keys]]


def pitchyaw(gaze):
    return np.stack([np.arcsin(-gaze[:, 1]), np.arctan2(-gaze[:, 0], -gaze[:, 2])], axis=1)


def head_pitchyaw(head):
    return np.stack([np.arcsin(head[:, 1, 2]), np.arctan2(head[:, 0, 2], head[:, 2, 2])], axis=1)


def read_h5(path):
    with h5py.File(path, "r", swmr=True) as file:
        arrays = {name: file[name][:] for name in file}
        assert (file["face_patch"].chunks[0], file["face_patch"].compression) == (1, "lzf")
    return arrays | {"key": [key.decode() for key in arrays["key"]]}


def read_fields(path):
    """The header, and the fields by position."""
    header, *lines = path.read_text().splitlines()
    return header, list(zip(*(line.strip().split(" ") for line in lines), strict=True))


def numbers(field):
    return np.array([text.split(",") for text in field], float)


def matrices(field):
    return np.stack([cv2.Rodrigues(vector)[0] for vector in numbers(field)])


def assert_pictures(folder, names, expected):
    """They are what OpenCV makes of the expected ones at its default quality."""
    for name, image in zip(names, expected, strict=True):
        image = np.ascontiguousarray(image[..., ::-1] if image.ndim == 3 else image)
        reference = cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_UNCHANGED)
        assert np.abs(cv2.imread(str(folder / name), cv2.IMREAD_UNCHANGED) - reference.astype(float)).mean() < 0.5


def equalized(eyes):
    return [cv2.equalizeHist(cv2.cvtColor(eye, cv2.COLOR_RGB2GRAY)) for eye in eyes]


@pytest.fixture(scope="module")
def holed(stock, tmp_path_factory):
    """XGaze without camera 4 in the first frame of subject0000."""
    folder = tmp_path_factory.mktemp("holed")
    raw = shutil.copytree(stock.raw("xgaze"), folder / "raw")
    next(raw.rglob("subject0000/frame0000/cam04.*")).unlink()
    return stock.build("xgaze", raw, folder / "store")


@pytest.mark.parametrize("view", ["norm", "crop"])
def test_h5_as_the_xgaze_baseline_reads_it(stock, tmp_path, view):
    truth = Truth(stock.store("xgaze"))
    out = gazeprep.export(stock.store("xgaze"), tmp_path / "out", "xgaze-h5", view=view).path
    listing = json.loads((out / "train_test_split.json").read_text())
    assert listing == {"train": ["subject0000.h5"], "test": ["subject0087.h5", "subject0049.h5"]}
    file = read_h5(out / "train" / "subject0000.h5")
    keys = [f"xgaze/subject0000/train/cam{row % 18:02d}/{row // 18}" for row in range(36)]
    assert file["key"] == keys
    np.testing.assert_array_equal(file["face_patch"][..., [2, 1, 0]], truth(f"{view}/image", keys))
    np.testing.assert_allclose(file["face_gaze"], pitchyaw(truth(f"{view}/gaze", keys)), atol=1e-12)
    np.testing.assert_allclose(file["face_head_pose"], head_pitchyaw(truth(f"{view}/head", keys)), atol=1e-12)
    np.testing.assert_array_equal(file["face_mat_norm"], truth(f"{view}/rotation", keys))
    assert np.hstack([file["frame_index"], file["cam_index"]]).tolist() == [[row // 18, row % 18] for row in range(36)]
    assert "face_gaze" not in read_h5(out / "test" / "subject0049.h5")


def test_h5_builds_back_into_the_same_labels_and_pixels(stock, tmp_path):
    store = stock.store("xgaze")
    out = gazeprep.export(store, tmp_path / "out", "xgaze-h5", scheduler=stock.cluster)
    back = stock.build("xgaze", out, tmp_path / "back")
    a, b = Truth(store), Truth(back)
    assert a.keys == b.keys
    for name in ("camera/gaze", "camera/head", "norm/image"):
        np.testing.assert_allclose(a(name, a.keys), b(name, a.keys), atol=1e-9)

    # Such a store knows no positions, which neither the MPII layout nor the report may trip over.
    hub = gazeprep.export(back, tmp_path / "hub", "gazehub", layout="mpii", split="train").path
    _, fields = read_fields(hub / "Label" / "subject0000.label")
    keys = [f"xgaze/subject0000/{name}" for name in fields[3]]
    np.testing.assert_allclose(numbers(fields[7]), pitchyaw(a("norm/gaze", keys))[:, ::-1], atol=1e-7)
    assert set(fields[11]) == {"nan,nan,nan"} and 'alt="norm"' in gazeprep.report(back).read_text()


def test_a_failed_row_never_shifts_cameras(holed, tmp_path):
    result = run("export", holed, tmp_path / "whole", "--format", "xgaze-h5", "--json")
    assert json.loads(result.stdout)["left_out"] == {"failed": 1, "partial_frame": 17}
    assert "--partial-frames" in result.stderr
    file = read_h5(tmp_path / "whole" / "train" / "subject0000.h5")
    assert file["key"] == [f"xgaze/subject0000/train/cam{camera:02d}/1" for camera in range(18)]

    gazeprep.export(holed, tmp_path / "all", "xgaze-h5", partial_frames=True)
    file = read_h5(tmp_path / "all" / "train" / "subject0000.h5")
    assert file["cam_index"].ravel().tolist() == [0, 1, 2, 3, *range(5, 18), *range(18)]
    assert file["face_patch"].any(axis=(1, 2, 3)).all() and np.isfinite(file["face_gaze"]).all()


def test_fewer_cameras_are_announced_and_keep_their_numbers(stock, tmp_path):
    result = run("export", stock.store("xgaze", cameras="cam02,cam11"), tmp_path / "out", "--format", "xgaze-h5")
    assert "row % 18" in result.stderr
    assert read_h5(tmp_path / "out" / "train" / "subject0000.h5")["cam_index"].ravel().tolist() == [2, 11, 2, 11]


@pytest.mark.parametrize(
    ("dataset", "listing"),
    [
        ("mpii", {"train": ["p00.h5", "p01.h5"], "test": []}),
        ("eyediap", {"train": ["person_1.h5", "person_2.h5"], "test": []}),
        ("eve", {"train": ["train01.h5"], "val": ["val01.h5"], "test": ["test01.h5"]}),
    ],
)
def test_h5_of_other_datasets_at_another_size(stock, tmp_path, dataset, listing):
    truth = Truth(stock.store(dataset))
    out = gazeprep.export(stock.store(dataset), tmp_path / "out", "xgaze-h5", size=16).path
    assert json.loads((out / "train_test_split.json").read_text()) == listing
    files = [read_h5(out / split / name) for split, names in listing.items() for name in names]
    assert sorted(key for file in files for key in file["key"]) == sorted(truth.keys)
    for file in files:
        halved = truth("norm/image", file["key"]).reshape(-1, 16, 2, 16, 2, 3).mean(axis=(2, 4))
        np.testing.assert_allclose(file["face_patch"][..., ::-1], halved, atol=0.51)


def test_gazehub_mpii_as_gazetr_reads_it(stock, tmp_path):
    store = stock.store(eyes="30x18")
    truth, out = Truth(store), gazeprep.export(store, tmp_path / "out", "gazehub").path
    assert sorted(path.name for path in (out / "Label").iterdir()) == ["p00.label", "p01.label"]
    header, fields = read_fields(out / "Label" / "p01.label")
    assert header == "Face Left Right Origin WhichEye 3DGaze 3DHead 2DGaze 2DHead Rmat Smat GazeOrigin"
    assert [field[0] for field in fields[:3]] == ["p01/face/1.jpg", "p01/left/1.jpg", "p01/right/1.jpg"]
    assert all(next(stock.raw("mpii").rglob("p01")).joinpath(name).is_file() for name in fields[3])
    keys = [f"mpii/p01/{name[:5]}/webcam/{int(name[6:10])}" for name in fields[3]]
    assert keys == truth.keys[6:] and set(fields[4]) == {"left"}
    assert_pictures(out / "Image", fields[0], truth("norm/image", keys))
    # GazeHub's left eye is the one on the picture's left: the subject's right.
    assert_pictures(out / "Image", fields[1], equalized(truth("eye_right/image", keys)))
    assert_pictures(out / "Image", fields[2], equalized(truth("eye_left/image", keys)))

    rotation, origin = matrices(fields[9]), truth("camera/origin", keys)
    gaze = np.einsum("nij,nj->ni", rotation, truth("camera/target", keys) - origin)
    gaze /= np.linalg.norm(gaze, axis=1, keepdims=True)
    head = rotation @ truth("camera/head", keys)
    np.testing.assert_allclose(numbers(fields[5]), gaze, atol=1e-7)
    np.testing.assert_allclose(matrices(fields[6]), head, atol=1e-7)
    np.testing.assert_allclose(numbers(fields[7]), pitchyaw(gaze)[:, ::-1], atol=1e-7)
    np.testing.assert_allclose(numbers(fields[8]), head_pitchyaw(head)[:, ::-1], atol=1e-7)
    np.testing.assert_allclose(numbers(fields[10]), [[1, 1, 600 / np.linalg.norm(centre)] for centre in origin])
    np.testing.assert_allclose(numbers(fields[11]), [[0, 0, 600]] * 6, atol=1e-6)


def test_sample_lists_order_repeat_and_mirror(stock, tmp_path):
    store = stock.store(eyes="30x18")
    truth = Truth(store)
    keys, flipped = [truth.keys[row] for row in (4, 1, 1, 4)], np.array([False, True, False, True])
    lines = [
        f"{key.split('/')[2]}/{int(key.split('/')[4]):04d}.jpg {'right' if flag else 'left'}"
        for key, flag in zip(keys, flipped, strict=True)
    ]
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists" / "p00.txt").write_text("\n".join([*lines, "day99/0001.jpg left"]))
    result = gazeprep.export(store, tmp_path / "hub", "gazehub", sample_lists=tmp_path / "lists")
    assert result.left_out == {"listed_but_absent": 1, "not_listed": 10}

    faces, left, right = (truth(f"{view}/image", keys) for view in ("norm", "eye_right", "eye_left"))
    faces[flipped] = faces[flipped, :, ::-1]
    left[flipped], right[flipped] = right[flipped, :, ::-1], left[flipped, :, ::-1]
    gaze, head = truth("norm/gaze", keys), truth("norm/head", keys)
    gaze[flipped], head[flipped] = gaze[flipped] @ MIRROR, MIRROR @ head[flipped] @ MIRROR
    _, fields = read_fields(result.path / "Label" / "p00.label")
    assert [" ".join(pair) for pair in zip(fields[3], fields[4], strict=True)] == lines
    for field, expected in zip(fields, (faces, equalized(left), equalized(right)), strict=False):
        assert_pictures(result.path / "Image", field, expected)
    np.testing.assert_allclose(numbers(fields[7]), pitchyaw(gaze)[:, ::-1], atol=1e-7)
    np.testing.assert_allclose(matrices(fields[6]), head, atol=1e-7)
    np.testing.assert_allclose(matrices(fields[9]), truth("norm/rotation", keys), atol=1e-7)

    gazeprep.export(store, tmp_path / "h5", "xgaze-h5", sample_lists=tmp_path / "lists")
    file = read_h5(tmp_path / "h5" / "train" / "p00.h5")
    np.testing.assert_array_equal(file["face_patch"][..., ::-1], faces)
    np.testing.assert_allclose(file["face_gaze"], pitchyaw(gaze), atol=1e-12)
    np.testing.assert_allclose(file["face_head_pose"], head_pitchyaw(head), atol=1e-12)


def test_gazehub_eyediap_has_gaze_in_field_6(stock, tmp_path):
    truth = Truth(stock.store("eyediap"))
    out = gazeprep.export(stock.store("eyediap"), tmp_path / "out", "gazehub").path
    _, fields = read_fields(out / "Label" / "p1.label")
    assert len(fields) == 11 and fields[0] == tuple(f"p1/face/{number}.jpg" for number in range(1, 5))
    assert fields[3] == ("1_A_CS_M_1", "1_A_CS_M_11", "1_A_FT_M_1", "1_A_FT_M_11")
    np.testing.assert_allclose(numbers(fields[6]), pitchyaw(truth("norm/gaze", truth.keys[:4]))[:, ::-1], atol=1e-7)
    assert_pictures(out / "Image", fields[0], truth("norm/image", truth.keys[:4]))


def test_gazehub_xgaze_is_pitch_first_and_its_test_file_has_no_gaze(holed, tmp_path):
    truth, out = Truth(holed), gazeprep.export(holed, tmp_path / "out", "gazehub").path
    header, fields = read_fields(out / "Label" / "train.label")
    assert header == "face gaze head origin cam_index frame_index normmat" and len(fields[0]) == 35
    keys = [f"xgaze/subject0000/train/cam{int(camera):02d}/{frame}" for camera, frame in zip(*fields[4:6], strict=True)]
    assert_pictures(out / "Image" / "train", fields[0], truth("norm/image", keys))
    np.testing.assert_allclose(numbers(fields[1]), pitchyaw(truth("norm/gaze", keys)), atol=1e-7)
    np.testing.assert_allclose(numbers(fields[2]), head_pitchyaw(truth("norm/head", keys)), atol=1e-7)
    np.testing.assert_allclose(numbers(fields[6]).reshape(-1, 3, 3), truth("norm/rotation", keys), atol=1e-7)
    # GazeTR's reader takes field 1 of trainYP.label, and its scoring takes the first angle for the yaw.
    _, for_gazetr = read_fields(out / "Label" / "trainYP.label")
    yaw, pitch = numbers(for_gazetr[1]).T
    gaze = -np.column_stack([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)])
    np.testing.assert_allclose(gaze, truth("norm/gaze", keys), atol=1e-7)
    np.testing.assert_array_equal(numbers(for_gazetr[2]), numbers(fields[2])[:, ::-1])
    assert for_gazetr[0] == fields[0] and not (out / "Label" / "testYP.label").exists()
    header, fields = read_fields(out / "Label" / "test.label")
    assert header == "face head origin cam_index frame_index normmat"
    assert fields[0][35:37] == ("subject0087/36.jpg", "subject0049/37.jpg") and fields[2][36] == "subject0049/0.jpg"


def test_gazehub_keeps_splits_apart_and_leaves_out_rows_without_gaze(stock, tmp_path):
    truth = Truth(stock.store("eve"))
    result = gazeprep.export(stock.store("eve"), tmp_path / "out", "gazehub")
    assert set(contents(result.path / "Label")) == {"train/train01.label", "val/val01.label"}
    assert result.left_out == {"unlabelled": sum("/test01/" in key for key in truth.keys)}
    _, fields = read_fields(result.path / "Label" / "val" / "val01.label")
    keys = [f"eve/val01/{name}" for name in fields[3]]
    np.testing.assert_allclose(numbers(fields[7]), pitchyaw(truth("norm/gaze", keys))[:, ::-1], atol=1e-7)
    assert_pictures(result.path / "Image", fields[0], truth("norm/image", keys))


def test_jpeg_faces_are_not_encoded_twice(stock, tmp_path):
    truth = Truth(stock.store(codec="jpeg"))
    out = gazeprep.export(stock.store(codec="jpeg"), tmp_path / "out", "gazehub").path
    assert (out / "Image/p00/face/1.jpg").read_bytes() in (
        stock.store(codec="jpeg") / "norm/image/c.0.0.0.0"
    ).read_bytes()
    np.testing.assert_array_equal(
        cv2.imread(str(out / "Image/p00/face/1.jpg"))[..., ::-1], truth("norm/image", truth.keys)[0]
    )


def test_own_names_stay_inside_the_folder_and_one_field_wide(stock, tmp_path):
    names = ["..", "../../up", "Ada Lovelace", "Ada_Lovelace", "ada*lovelace", "李", "-rf"]
    rows = [{"subject": name, "split": ".."} for name in names]
    store = stock.own(tmp_path / "own", [*rows, rows[0] | dict.fromkeys(("gaze_x", "gaze_y", "gaze_z"), "")])
    for format in ("gazehub", "xgaze-h5"):
        gazeprep.export(store, tmp_path / "deep" / format, format, view="crop")
    assert sorted(path.name for path in (tmp_path / "deep").glob("[!.]*")) == ["gazehub", "xgaze-h5"]
    labels = list((tmp_path / "deep/gazehub/Label").iterdir())
    assert len({path.name.lower() for path in labels}) == len(names)
    for path in labels:
        _, fields = read_fields(path)
        assert len(fields) == 12 and ".." not in fields[0][0]
        assert (tmp_path / "deep/gazehub/Image" / fields[0][0]).is_file()
    files = {path: read_h5(path) for path in (tmp_path / "deep/xgaze-h5").glob("*/*.h5")}
    assert [len(file["key"]) for file in files.values()] == [1] * 8
    assert all(("face_gaze" in file) != path.parent.name.endswith(".unlabelled") for path, file in files.items())


@pytest.mark.parametrize("format", ["gazehub", "xgaze-h5"])
def test_failure_leaves_the_earlier_export_and_no_half_one(stock, tmp_path, format):
    store = stock.copy(tmp_path / "store")
    earlier = contents(gazeprep.export(store, tmp_path / "out", format).path)
    with pytest.raises(GazeprepError, match="--overwrite"):
        gazeprep.export(store, tmp_path / "out", format)
    flip_byte(store / "norm/image/c.2.0.0.0")
    for name in ("out", "new"):
        with pytest.raises(GazeprepError, match=r"norm/image/c\.2"):
            gazeprep.export(store, tmp_path / name, format, overwrite=True)
    assert contents(tmp_path / "out") == earlier
    gazeprep.export(store, tmp_path / "out", format, subjects="p00", overwrite=True)
    assert not list((tmp_path / "out").rglob("p01*"))
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["out", "store"]


@pytest.mark.parametrize("format", ["gazehub", "xgaze-h5"])
def test_disk_that_takes_no_more(stock, tmp_path, format):
    limited = (
        "import resource; from gazeprep.cli import main; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); main()"
    )
    command = [sys.executable, "-Bc", limited, "export", stock.store(), tmp_path / "out", "--format", format]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.endswith(f"cannot write {tmp_path}/out: File too large\n")
    assert "Traceback" not in done.stderr and not list(tmp_path.glob("[!.]*"))


def test_refusals(stock, tmp_path):
    (tmp_path / "Label").write_text("mine")
    with pytest.raises(GazeprepError, match="Label exists already"):
        gazeprep.export(stock.store(), tmp_path, "gazehub", overwrite=True)
    with pytest.raises(GazeprepError, match=r"no view .norm.; it has crop"):
        gazeprep.export(stock.store(mode="crop", size=48), tmp_path / "out", "gazehub")
    with pytest.raises(GazeprepError, match="nothing to export"):
        gazeprep.export(stock.store("eve"), tmp_path / "out", "gazehub", split="test")
    for options in ({"format": "faze"}, {"size": 0}, {"layout": "mpii"}, {"sample_lists": tmp_path}, {"workers": 0}):
        with pytest.raises(UsageError):
            gazeprep.export(stock.store("eve"), tmp_path / "out", **{"format": "xgaze-h5"} | options)
    assert contents(tmp_path) == {"Label": b"mine"}


LIST_FORMAT = """
def leave_out(samples, options):
    samples.drop_unlabelled()

def write(faces, parts, output, options):
    output.draft("subjects.txt").write_text(" ".join(part.subject for part in parts))
    yield sum(map(len, parts))
"""


def test_a_new_format_is_a_module_and_a_line(stock, tmp_path, monkeypatch):
    (tmp_path / "list_format.py").write_text(LIST_FORMAT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FORMATS, "list", Format("list_format"))
    result = gazeprep.export(stock.store("eve"), tmp_path / "out", "list")
    assert (tmp_path / "out/subjects.txt").read_text() == "train01 val01" and set(result.left_out) == {"unlabelled"}
    with pytest.raises(UsageError, match="layout does not apply to format list"):
        gazeprep.export(stock.store("eve"), tmp_path / "other", "list", layout="mpii")
