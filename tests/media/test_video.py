import av
import numpy as np
import pytest

from gazeprep.media.headers import MediaError, open_video
from gazeprep.media.video import _needed_packets, video_frames
from gazeprep.media.video_index import probe_video, video_index
from gazeprep.status import Status

FRAMES = 70
H264 = {"x264-params": "bframes=3:b-adapt=0:keyint=16:scenecut=0:b-pyramid=normal"}
KINDS = {
    "b-frames.mp4": ("libx264", H264),
    "open-gop.mp4": ("libx264", {"x264-params": "bframes=3:b-adapt=0:keyint=14:scenecut=0:open-gop=1"}),
    "matroska.mkv": ("libx264", H264),
    "stream.ts": ("libx264", H264),
    "no-stamps.avi": ("libx264", H264),
    "mpeg4.mov": ("mpeg4", {"g": "12", "qmax": "3"}),
    "mpeg4-b.mov": ("mpeg4", {"g": "12", "bf": "2", "qmax": "3"}),
    "mpeg4-b.avi": ("mpeg4", {"g": "12", "bf": "2", "qmax": "3"}),
    "mjpeg.avi": ("mjpeg", {}),
    "intra-refresh.mp4": ("libx264", {"x264-params": "intra-refresh=1:keyint=12:bframes=0:scenecut=0"}),
    "intra-refresh.ts": ("libx264", {"x264-params": "intra-refresh=1:keyint=12:bframes=2:scenecut=0"}),
}
STREAMING = {
    "stream.ts": KINDS["stream.ts"],
    "camcorder.m2ts": KINDS["stream.ts"],
    "windows.wmv": ("wmv2", {"g": "12", "qmax": "3"}),
    "small-frames.wmv": ("wmv2", {"g": "12", "qmin": "31"}),
}
UNEVEN_STAMPS = [number + (number >= 10) + 5 * (number >= 25) for number in range(FRAMES)]


def write(path, codec, options, stamps=range(FRAMES), **container_options):
    """Each frame shows its own number in binary, over noise."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, rate=30, options=dict(options))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 128, 64, "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number, stamp in enumerate(stamps):
            pixels = rng.integers(0, 255, (64, 128, 3), np.uint8)
            pixels[:32] = np.repeat(255 * (number >> np.arange(8) & 1), 16)[:, None]
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read(path, positions, frame_count=-1):
    frames = video_frames(path, np.array(positions), frame_count, False)
    return [frame.status if isinstance(frame, MediaError) else frame.decode().pixels for frame in frames]


def number_in(pixels):
    return int(((pixels[16, 8::16, 0] > 127) << np.arange(8)).sum())


@pytest.mark.parametrize("name", KINDS)
def test_any_selection_equals_decoding_everything(tmp_path, name):
    path = write(tmp_path / name, *KINDS[name])
    with av.open(str(path)) as container:
        everything = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    rng = np.random.default_rng(1)
    random = [np.sort(rng.integers(0, FRAMES, count)) for count in (1, 1, 2, 3, 5, 9, 20)]
    for positions in [range(FRAMES), range(0, FRAMES, 10), [FRAMES - 1], [13, 27], *random]:
        for position, pixels in zip(positions, read(path, positions, FRAMES), strict=True):
            assert number_in(pixels) == position
            np.testing.assert_array_equal(pixels, everything[position])


def test_a_late_frame_needs_only_its_own_group_of_pictures(tmp_path):
    path = write(tmp_path / "a.mp4", "libx264", H264)
    with open_video(path) as stream:
        index = video_index(stream, path)
    needed = index.position[_needed_packets(index, index.position == 52)]
    assert needed.min() == 48 and needed.max() < 56


def test_real_video_equals_decoding_everything(shared):
    path, positions = shared / "faces/conversation.mp4", range(0, 100, 10)
    with av.open(str(path)) as container:
        frames = zip(range(100), container.decode(video=0), strict=False)
        expected = [frame.to_ndarray(format="rgb24") for number, frame in frames if number in positions]
    np.testing.assert_array_equal(read(path, positions), expected)


def test_a_cut_video_keeps_its_start_and_never_shifts(tmp_path):
    data = write(tmp_path / "whole.mp4", "libx264", H264, movflags="faststart").read_bytes()
    for length in np.random.default_rng(2).integers(len(data) // 3, len(data) - 5000, 12):
        (path := tmp_path / f"{length}.mp4").write_bytes(data[:length])
        results = read(path, range(FRAMES), FRAMES)
        good = {position: number_in(r) for position, r in enumerate(results) if not isinstance(r, Status)}
        assert list(good) == list(good.values()) and 10 < len(good) < FRAMES
        assert results[-1] == Status.MISSING_FRAME


@pytest.mark.parametrize("name", ["b-frames.mp4", "mpeg4.mov"])
def test_damage_costs_one_group_of_pictures_and_gives_no_wrong_pixels(tmp_path, name):
    path = write(tmp_path / name, *KINDS[name])
    expected = read(path, range(FRAMES))
    with av.open(str(path)) as container:
        packet = [(packet.pos, packet.size) for packet in container.demux(video=0)][17]
    data = bytearray(path.read_bytes())
    data[packet[0] + 40 : sum(packet)] = bytes(packet[1] - 40)
    path.write_bytes(data)
    results = read(path, range(FRAMES))
    lost = [position for position, result in enumerate(results) if isinstance(result, Status)]
    assert lost and min(lost) >= 13 and max(lost) < 32  # two frames may be waiting in the decoder
    for position in set(range(FRAMES)) - set(lost):
        np.testing.assert_array_equal(results[position], expected[position])


def test_bad_videos_are_named_by_cause(tmp_path):
    whole = write(tmp_path / "whole.mp4", "libx264", H264)
    assert read(whole, [0, 10], FRAMES + 1) == [Status.WRONG_FRAME_COUNT] * 2
    assert read(whole, [5, FRAMES])[1] == Status.MISSING_FRAME
    assert read(tmp_path / "absent.mp4", [0]) == [Status.MISSING_FILE]
    playlist = b"ffconcat version 1.0\nfile whole.mp4\n"
    for content in (b"", b"<html>", whole.read_bytes()[:9000], playlist):
        (tmp_path / "bad.mp4").write_bytes(content)
        assert read(tmp_path / "bad.mp4", [0, 3]) == [Status.UNREADABLE] * 2


@pytest.mark.parametrize("name", [*KINDS, "mpeg2.mpg"])
def test_no_hole_and_no_cut_shifts_a_frame_in_any_container(tmp_path, name):
    codec = KINDS.get(name, ("mpeg2video", {"g": "12", "bf": "2", "qmax": "3"}))
    fast_start = {"movflags": "faststart"} if name.endswith((".mp4", ".mov")) else {}
    whole = write(tmp_path / name, *codec, **fast_start)
    assert [number_in(pixels) for pixels in read(whole, range(FRAMES))] == list(range(FRAMES))
    data = whole.read_bytes()
    for at in np.random.default_rng(3).integers(len(data) // 2, len(data) * 0.8, 10):
        for kind, content in [("cut", data[:at]), ("hole", data[:at] + bytes(12_000) + data[at + 12_000 :])]:
            (path := tmp_path / f"{kind}-{at}-{name}").write_bytes(content)
            good = {n: number_in(r) for n, r in enumerate(read(path, range(FRAMES))) if not isinstance(r, Status)}
            assert list(good) == list(good.values()) and len(good) >= 5, path.name
            if kind == "hole":
                assert len(probe_video(path)[1]) > len(good), path.name  # the loss gets rows, and so is reported


@pytest.mark.parametrize("name", [*STREAMING, "matroska.mkv", "b-frames.mp4", "mjpeg.avi"])
def test_gaps_in_time_cost_no_frame(tmp_path, name):
    path = write(tmp_path / name, *(KINDS | STREAMING)[name], UNEVEN_STAMPS)
    for positions in (range(FRAMES), [9, 10, 26, 69]):
        assert [number_in(pixels) for pixels in read(path, positions, FRAMES)] == list(positions)
    np.testing.assert_allclose(probe_video(path)[1], np.divide(UNEVEN_STAMPS, 30), atol=1e-3)


@pytest.mark.parametrize("name", STREAMING)
def test_a_loss_after_gaps_in_time_shifts_no_frame(tmp_path, name):
    data, rng = write(tmp_path / name, *STREAMING[name], UNEVEN_STAMPS).read_bytes(), np.random.default_rng(4)
    packet = {"ts": 188, "m2ts": 192, "wmv": 3200}[name.rpartition(".")[2]]
    for at in rng.integers(len(data) * 0.75, len(data) * 0.85, 8):
        start = len(data) - (len(data) - at) // packet * packet
        losses = {"blank": data[:at] + bytes(4096) + data[at + 4096 :], "removed": data[:at] + data[at + 9001 :]}
        losses["packets"] = data[:start] + data[start + packet * (9000 // packet) :]
        for kind, content in losses.items():
            (path := tmp_path / f"{kind}-{at}-{name}").write_bytes(content)
            good = {n: number_in(r) for n, r in enumerate(read(path, range(FRAMES))) if not isinstance(r, Status)}
            assert list(good) == list(good.values()) and len(good) > 26, path.name


def test_a_program_stream_that_lost_whole_packets_shifts_no_frame(tmp_path):
    path = write(tmp_path / "a.mpg", "mpeg2video", {"g": "12", "bf": "2", "qmax": "3"})
    data = path.read_bytes()
    path.write_bytes(data[: 140 * 2048] + data[145 * 2048 :])
    good = {n: number_in(r) for n, r in enumerate(read(path, range(FRAMES))) if not isinstance(r, Status)}
    assert list(good) == list(good.values()) and 20 < len(good) < FRAMES


def test_metadata_that_are_not_utf8_do_no_harm(tmp_path):
    path = write(tmp_path / "a.avi", "mjpeg", {})
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xfcvf"))
    assert number_in(read(path, [9])[0]) == 9
