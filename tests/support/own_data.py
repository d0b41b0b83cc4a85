"""A lab's own pictures, each of one colour, and their table."""

from PIL import Image

HEADER = "path,subject,fov_deg,box_x1,box_y1,box_x2,box_y2,gaze_pitch_deg,gaze_yaw_deg"


def paint(path, colour):
    """As a BMP, every such picture has the same size in bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 48), colour).save(path)


def write_labels(folder, yaws):
    """`yaws` has the degrees for each file's name."""
    lines = [HEADER, *(f"{name},ann,60,16,8,48,40,5,{yaw}" for name, yaw in yaws.items())]
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return folder / "labels.csv"


def colours(store):
    return {name: tuple(store["crop/image"][row][4, 4].tolist()) for row, name in enumerate(store["recording"])}
