"""Reading a whole release in the readers' tests."""

from collections import Counter
from types import SimpleNamespace

import numpy as np

from gazeprep.datasets.registry import make_selection, open_release
from gazeprep.datasets.table import KEY_FIELDS


def read_all(dataset, raw, **options):
    """Every row by key, with the sum of the sources' accounts."""
    release = open_release(dataset, raw, make_selection(**options))
    tables = [release.read(source) for source in release.sources()]
    rows = {}
    for table in tables:
        for index in range(len(table)):
            row = {name: values[index] for name, values in table.columns.items()}
            key = "/".join(str(row[name]) for name in KEY_FIELDS)
            assert key not in rows
            rows[key] = row
    checks = [check for table in tables for check in table.checks]
    return SimpleNamespace(
        release=release,
        rows=rows,
        skipped=sum((table.skipped for table in tables), Counter()),
        problems=[problem for table in tables for problem in table.problems],
        checks=checks,
        stops={check.name for check in checks if check.confirmed and not check.passed},
        warnings={check.name for check in checks if not check.confirmed and not check.passed},
    )


def costs(read):
    """Each problem as (file name, line, reason, samples)."""
    return [(it.file.rpartition("/")[2], it.line, it.reason, it.samples) for it in read.problems]


def assert_true_to(read, truth, lost=(), only=None):
    """The rows are the truth's, less the `lost` keys, and hold its values."""
    assert set(read.rows) == set(truth) - set(lost)
    for key, row in read.rows.items():
        for name in only or row.keys() & vars(truth[key]).keys():
            if isinstance(row[name], str):
                assert row[name] == getattr(truth[key], name), f"{key} {name}"
                continue
            tolerance = 5e-6 if name in ("head", "gaze", "time", "camera_to_norm") else 2e-3
            np.testing.assert_allclose(row[name], getattr(truth[key], name), 0, tolerance, err_msg=f"{key} {name}")
