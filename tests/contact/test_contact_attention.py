"""From predictions to glances."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from gazeprep.cli import main
from gazeprep.contact import GlanceRule, Timeline


def timeline(frames):
    """Ten frames a second: # is eye contact, . is none and ? is no face."""
    contact = [{"#": 1, ".": 0, "?": np.nan}[frame] for frame in frames]
    return Timeline.of(np.arange(len(frames)) / 10, contact, GlanceRule(max_gap=0.3, min_glance=0.3))


@pytest.mark.parametrize(
    ("frames", "glances", "contact", "away", "unknown"),
    [
        ("..#####...", [(0.2, 0.7, True, True)], 0.5, 0.5, 0),
        ("###...###.", [(0, 0.9, False, True)], 0.9, 0.1, 0),  # a blink
        ("###....###", [(0, 0.3, False, True), (0.7, 1, True, False)], 0.6, 0.4, 0),
        ("....##....", [], 0, 1, 0),  # flicker
        (".###??###.", [(0.1, 0.9, True, True)], 0.6, 0.2, 0.2),  # one glance, but no time is made up
        (".###????###.", [(0.1, 0.4, True, False), (0.8, 1.1, False, True)], 0.6, 0.2, 0.4),
        ("..????..", [], 0, 0.4, 0.4),
        ("????", [], 0, 0, 0.4),
    ],
)
def test_the_rule(frames, glances, contact, away, unknown):
    result = timeline(frames)
    assert [(round(g.start, 9), round(g.end, 9), g.shift_toward, g.shift_away) for g in result.glances] == glances
    assert [result.seconds(state) for state in ("contact", "away", "unknown")] == pytest.approx(
        [contact, away, unknown]
    )


def test_metrics_go_by_true_times_and_not_by_frame_counts():
    time = [0, 0.9, 1.0, 1.1, 1.2, 1.3, 2.0, 2.9, 3.8, 4.0, 9.0, 9.5]
    metrics = Timeline.of(time, [0, 1, 1, 1, 1, 0, 1, 1, np.nan, 0, 0, 0]).metrics()
    # Glances 0.9 to 1.3 and 2 to 3.8. The frame at 4 s stands for 1 s, and the last for the median of 0.5 s.
    assert metrics == pytest.approx(
        {
            "seconds": 10,
            "contact_seconds": 2.2,
            "away_seconds": 3.6,
            "unknown_seconds": 4.2,
            "contact_share_of_seen": 2.2 / 5.8,
            "unknown_share": 0.42,
            "glances": 2,
            "glances_per_seen_minute": 2 / 5.8 * 60,
            "mean_glance_seconds": 1.1,
            "median_glance_seconds": 1.1,
            "longest_glance_seconds": 1.8,
            "shifts_toward": 2,
            "shifts_away": 1,
        }
    )


@pytest.mark.parametrize("seed", range(20))
def test_any_recording_is_accounted_for(seed):
    rng = np.random.default_rng(seed)
    contact = np.repeat(rng.choice([1, 0, np.nan], 60, p=[0.45, 0.45, 0.1]), rng.integers(1, 9, 60))
    steps = rng.uniform(0.01, 0.15, len(contact) - 1)
    time, lengths = np.cumsum([5, *steps]), np.append(steps, np.median(steps))
    result = Timeline.of(time, contact)
    assert result.metrics()["seconds"] == pytest.approx(lengths.sum())
    assert result.seconds("unknown") == pytest.approx(lengths[np.isnan(contact)].sum())
    start, end = np.array([(glance.start, glance.end) for glance in result.glances]).T
    assert (end - start > 0.2999).all() and (start[1:] - end[:-1] > 0.5).all()
    literal = Timeline.of(time, contact, GlanceRule(max_gap=0, min_glance=0))
    assert literal.seconds("contact") == pytest.approx(lengths[contact == 1].sum())
    assert len(literal.glances) == np.sum(np.diff((contact == 1) * 1, prepend=0) == 1)


def attention(tmp_path, text, *options):
    (tmp_path / "p.csv").write_text(text)
    arguments = ["contact", "attention", str(tmp_path / "p.csv"), "--out", str(tmp_path / "out"), *options]
    return CliRunner().invoke(main, arguments)


def test_a_table_becomes_csv_json_and_a_picture(tmp_path):
    rows = ["=a$_$;1;yes", "=a$_$;0;no", "b;0;", "=a$_$;0,5;yes", "=a$_$;1,5;no", "b;0,5;"]
    text = "\n".join(["Recording;Time;Eye contact", *rows])
    result = attention(tmp_path, text, "--json")
    assert result.exit_code == 0, result.output
    first, second = json.loads(result.stdout)["recordings"]
    assert first["glance_list"] == [{"start": 0.5, "end": 1.5, "shift_toward": True, "shift_away": True}]
    assert (second["unknown_seconds"], second["away_seconds"], second["contact_share_of_seen"]) == (1, 0, None)
    out = tmp_path / "out"
    assert json.loads((out / "attention.json").read_text())["recordings"] == [first, second]
    (glance,) = csv.DictReader((out / "glances.csv").read_text().splitlines())
    assert (glance["recording"], glance["start_seconds"], glance["seconds"]) == ("'=a$_$", "0.5", "1.0")
    summary = csv.DictReader((out / "attention.csv").read_text().splitlines())
    assert [row["contact_share_of_seen"] for row in summary] == ["0.5", ""]
    assert (np.asarray(Image.open(out / "timeline.png").convert("RGB")) == (0, 158, 115)).all(axis=2).mean() > 0.05

    assert "--overwrite" in attention(tmp_path, text).output
    assert "0 glances" in attention(tmp_path, text, "--overwrite", "--min-glance", "2").output.splitlines()[0]


@pytest.mark.parametrize(
    ("text", "options", "code", "message"),
    [
        ("time,eye_contact\n0,1\n1,maybe", [], 1, "p.csv: line 3: eye_contact"),
        ("time,eye_contact\n0,1\n1,0.7", [], 1, "p.csv: line 3: eye_contact"),
        ("time,eye_contact\n0:01,1\n1,0", [], 1, "p.csv: line 2: time"),
        ("time,eye_contact\n0,1\n1", [], 1, "p.csv: line 3 has 1 fields"),
        ("frame,eye_contact\n0,1", [], 1, "p.csv: has no column time"),
        ("time,eye_contact\n,1\n,0", [], 1, "needs video"),
        ("time,eye_contact\n0,1\n0,0", [], 1, "two frames at 0 s"),
        ("time,eye_contact\n0,1\n1,0", ["--max-gap", "-1"], 2, "max_gap"),
        ("time,eye_contact\n0,1\n1,0", ["--fov", "60"], 2, "do not apply"),
    ],
)
def test_bad_input_is_named(tmp_path, text, options, code, message):
    result = attention(tmp_path, text, *options)
    assert result.exit_code == code and message in result.output
