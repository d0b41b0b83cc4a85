"""Which subjects are trained on, and which are held out."""

import logging
import re
from dataclasses import dataclass
from itertools import pairwise

from gazeprep._util.paths import PathLike
from gazeprep.datasets.manifest import find_manifest
from gazeprep.store.reader import Store, open_store

log = logging.getLogger(__name__)
TRAINING_SPLITS = ("train", "training", "all")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # "myTest_2" has the words "my" and "Test"
_HELD_OUT_WORD = re.compile(
    r"(val|valid|validat(e|ion|ing)|dev|devel|development|eval|evaluat(e|ion|ing)|test[a-z]?|testing|h[eo]ldout)+"
    r"(s|(sub)?sets?|data|splits?|folds?|subjects?)?"
)


@dataclass(frozen=True)
class Fold:
    """One division of a store's subjects.

    Attributes:
        number: Its place among the protocol's folds, from 0, which `gazeprep train --fold` takes.
        train: The subjects to train on. None of them has a row in a validation or test split.
        test: The subjects that the fold holds out.
    """

    number: int
    train: list[str]
    test: list[str]


def folds(store: PathLike | Store) -> list[Fold]:
    """The folds of the protocol that a store was built with, from its dataset's manifest.

    Args:
        store: The store, or its path.

    Returns:
        The folds that hold out at least one of the store's subjects. They name only subjects that the store has.
    """
    store = open_store(store)
    spans = store.spans()
    present = {span.subject for span in spans}
    trainable = {span.subject for span in spans if span.split.lower() in TRAINING_SPLITS}
    trainable -= {span.subject for span in spans if is_held_out(span.split)}
    found = [
        Fold(number, sorted(trainable.difference(held_out)), sorted(present.intersection(held_out)))
        for number, held_out in enumerate(protocol_folds(store))
        if present.intersection(held_out)
    ]
    if not found:
        protocol = store.recipe.protocol or "none"
        log.warning("%s has no folds: its protocol (%s) holds out none of its subjects", store.path, protocol)
    return found


def protocol_folds(store: Store) -> tuple[tuple[str, ...], ...]:
    """The held-out subjects of each fold of the store's protocol, whether or not the store has them."""
    manifest, protocol = find_manifest(store.recipe.dataset), store.recipe.protocol
    return manifest.folds(protocol) if manifest and protocol and protocol in manifest.protocols else ()


def is_held_out(split: str) -> bool:
    """Whether a word of a split's name means validation or testing: `my_test` and `valset`, but not `valley`."""
    words = [word.lower() for word in _WORD.findall(split)]
    pairs = map("".join, pairwise(words))  # such as "held-out"
    return any(_HELD_OUT_WORD.fullmatch(word) for word in (*words, *pairs))
