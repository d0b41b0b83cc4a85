"""The account of bad input, which readers make and stores keep."""

from dataclasses import dataclass, field

from gazeprep.status import BAD_MEDIA


@dataclass(frozen=True)
class Problem:
    """Bad input and what it cost."""

    file: str  # relative to the release's root
    line: int | None  # from 1
    reason: str  # a short name that the summary counts by, such as "malformed_row"
    detail: str  # for people; never an absolute path, since it is kept in the store
    samples: int = 1
    subject: str = ""  # filled in by the build

    @property
    def is_of_media(self) -> bool:
        """Whether a picture or video is bad, so that its rows have a status. Other problems leave no row."""
        return any(self.reason == status.label for status in BAD_MEDIA)

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.detail}"


@dataclass
class Log:
    """What a store lacks of its raw data."""

    skipped: dict[str, dict[str, int]] = field(default_factory=dict)  # frames ruled out, by subject and reason
    problems: list[Problem] = field(default_factory=list)

    def frames_without_row(self, subjects: set[str] | None = None) -> dict[str, int]:
        """By reason, how many frames of these subjects, or of all, got no row.

        A lab's own table keeps one account for all its subjects, which always counts.
        """
        lost = [(p.subject, p.reason, p.samples) for p in self.problems if not p.is_of_media]
        skipped = [(subject, *entry) for subject, counts in self.skipped.items() for entry in counts.items()]
        counts: dict[str, int] = {}
        for subject, reason, samples in skipped + lost:
            if samples and (subjects is None or subject in subjects or not subject):
                counts[reason] = counts.get(reason, 0) + samples
        return counts
