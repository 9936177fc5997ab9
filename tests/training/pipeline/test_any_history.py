"""Whatever is done to a class, in whatever order, and wherever it is killed.

The real `learn` runs on a tiny backbone with random weights, so the gate's verdicts are arbitrary.
The model takes each verdict as it comes, and predicts the rest.
"""

import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import everseg
from everseg._examples import examples_in
from everseg_registry.draft import ClassSettings
from everseg_registry.examples.forgetting import forget
from everseg_registry.registry import Registry
from everseg_registry.verify import verify
from everseg_training.evaluation.scores import Scores
from tests.support import ROOT
from tests.support.shapes import BALLS, batch
from tests.training.pipeline.conftest import QUICK, dying

pytestmark = pytest.mark.usefixtures("own_cache")

PHOTOS = st.lists(st.sampled_from(BALLS[:6]), min_size=1, max_size=3, unique=True)
CHOICE = st.integers(0, 99)
DEATH = st.none() | st.none() | st.integers(0, 8)
"""After how many writes."""


def labels(examples):
    return {one.name: (one.kind, one.labels) for one in examples}


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.work = Path(tempfile.mkdtemp())
        shutil.unpack_archive(ROOT / "tests/fixtures/format-1.zip", self.work)
        self.folder, self.numbers, self.name = self.work / "registry", count(), "disc"
        self.registry = Registry.open(self.folder)
        self.given = set()
        """Every label that was acknowledged, and not forgotten since."""
        self.forgotten = set()
        self.learned = {self.registry.latest(): {}}
        """By release, the labels that its examples' version was learned from."""

    def teardown(self):
        assert verify(self.registry).ok
        shutil.rmtree(self.work)

    @property
    def kept(self):
        return self.registry.examples(self.name).read()

    @property
    def live(self):
        release = self.registry.release()
        entry = release.holder_of(self.name)
        return entry and self.registry.class_file(release, entry)

    def dataset(self, photos, shuffled=False):
        return batch(self.work / str(next(self.numbers)), photos, shuffled=shuffled, name="disc")

    def published(self, learned=None):
        before = self.learned[max(self.learned)]
        self.learned.setdefault(
            self.registry.latest(), dict(before if learned is None else learned)
        )

    @initialize()
    def teach(self):
        self.add(BALLS[:4], False, "plain", None)

    @rule(
        photos=PHOTOS,
        shuffled=st.booleans(),
        how=st.sampled_from(["plain", "plain", "force", "replace"]),
        death=DEATH,
    )
    def add(self, photos, shuffled, how, death):
        before, live, newest, result = self.kept, self.live, self.registry.latest(), None
        options = QUICK | ({} if how == "plain" else {how: True})
        with dying(death) as dead:
            try:
                result = everseg.learn(
                    self.dataset(photos, shuffled), registry=self.folder, **options
                )
            except everseg.Error as error:
                assert error.code == "no_examples" and not before.accepted
                return None
        names, after = {f"{index}.png" for index in photos}, self.kept
        if after.version > before.version:
            self.forgotten -= names
        if dead:
            return self.published(labels(after.accepted))
        self.given |= {(o.name, o.kind, o.labels) for o in after.history if o.name in names}
        assert names <= {one.name for one in after.listed}
        growth = result.classes[0].growth
        if result.refused:
            assert how != "force" and self.registry.latest() == newest
            return None
        left = set(growth.set_aside)
        waiting = [one for one in before.pending if one.batch not in left]
        expected = {} if how == "replace" else labels(before.accepted) | labels(waiting)
        assert set(labels(after.accepted)) >= set(expected) | names and not after.pending
        assert set(labels(after.accepted)) <= {one.name for one in before.current} | names
        assert how != "replace" or set(labels(after.accepted)) == names
        if how == "plain" and live and "examples" in live.card.settings:
            old, new = (Scores.load(file.read("scores.")) for file in (live, self.live))
            is_comparable = any(one.truth for one in old.on(new).by_example.values())
            assert not growth.worse and (growth.after or not is_comparable)
        return self.published(labels(after.accepted))

    @rule(photos=PHOTOS)
    def replace(self, photos):
        everseg.learn(
            self.dataset(photos), registry=self.folder, **QUICK | {"add": False}, replace=True
        )
        self.published()

    @precondition(lambda self: self.kept.listed)
    @rule(which=CHOICE, kind=st.sampled_from(["positive", "negative"]))
    def edit(self, which, kind):
        examples = self.registry.examples(self.name)
        seen = examples.find(self.kept.listed[which % len(self.kept.listed)].photo)
        examples.label(seen.photo, seen.version, kind, None, correction=True)
        self.given.add((seen.name, kind, None))
        assert labels(self.kept.current)[seen.name] == (kind, None)

    @rule(which=CHOICE)
    def rollback(self, which):
        to, waiting = sorted(self.learned)[which % len(self.learned)], self.kept.pending
        never_learned = [one for one in waiting if one.version > self.kept.newest]
        self.registry.rollback(to)
        self.published(self.learned[to])
        assert labels(self.kept.pending).items() >= labels(never_learned).items()

    @precondition(lambda self: self.kept.listing().set_aside)
    @rule(which=CHOICE)
    def restore(self, which):
        batches = sorted(self.kept.listing().set_aside)
        number = batches[which % len(batches)]
        aside = [one for one in self.kept.listed if one.batch == number and one.is_set_aside]
        self.registry.examples(self.name).restore(number)
        assert labels(self.kept.pending).items() >= labels(aside).items()

    @precondition(lambda self: self.live)
    @rule()
    def rename(self):
        live = self.registry.release().holder_of(self.name)
        self.name = f"name {next(self.numbers)}"
        self.registry.set(live.id, ClassSettings(name=self.name))
        self.published()

    @precondition(lambda self: self.live)
    @rule()
    def remove(self):
        self.registry.remove(self.registry.release().holder_of(self.name).id)
        self.published()

    @precondition(lambda self: self.kept.listed)
    @rule(which=CHOICE, everything=st.sampled_from([False, False, True]), death=DEATH)
    def forget(self, which, everything, death):
        before = self.kept
        seen = self.registry.examples(self.name).find(
            before.listed[which % len(before.listed)].photo
        )
        one = {} if everything else {"photo": seen.photo, "if_version": seen.version}
        with dying(death):
            forget(self.registry, self.name, **one)
        if self.kept.version > before.version:
            gone = {one.name for one in before.history} if everything else {seen.name}
            self.forgotten |= gone
            self.given = {label for label in self.given if label[0] not in gone}
            for learned in self.learned.values():
                for name in gone:
                    learned.pop(name, None)
        examples_in(Registry.open(self.folder), self.name, None, False, None, None)
        stored = {path.name for path in (self.folder / "examples/photos").glob("*")}
        assert stored >= {one.photo for one in self.kept.history}
        assert not stored & {one.photo for one in before.history if one.name in self.forgotten}

    @invariant()
    def no_label_is_lost(self):
        assert self.given <= {(one.name, one.kind, one.labels) for one in self.kept.history}

    @invariant()
    def nothing_forgotten_returns(self):
        text = b"".join(path.read_bytes() for path in (self.folder / "examples").rglob("*.json"))
        assert not [name for name in self.forgotten if f'"{name}"'.encode() in text]

    @invariant()
    def the_accepted_are_what_the_live_version_learned(self):
        assert labels(self.kept.accepted) == self.learned[self.registry.latest()]

    @invariant()
    def a_fresh_reader_agrees(self):
        assert Registry.open(self.folder).examples(self.name).read() == self.kept


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=12, stateful_step_count=20)
