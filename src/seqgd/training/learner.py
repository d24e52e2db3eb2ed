"""A classifier that keeps learning: Gaussian replay on tasks and classes that are not known ahead.

A run's plan is settled before its first stage. Here each call makes a new plan for the tasks and
classes so far, and hands it to the same solver.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from seqgd.data.encoding import Encoding
from seqgd.data.labels import Classes, Label, check_class_count, sorted_labels
from seqgd.data.rows import Rows
from seqgd.data.scaling import Scaling
from seqgd.engine.objectives.small import SmallObjective
from seqgd.engine.orders import Order
from seqgd.engine.plan import Plan
from seqgd.engine.solvers.replay.blocks import class_counts
from seqgd.engine.solvers.replay.memory import Memory, TaskMemory
from seqgd.engine.solvers.replay.solver import GaussianReplay, model_weights, revealing_blocks
from seqgd.engine.state import NamedArrays, State
from seqgd.errors import InputError
from seqgd.measures.caveats import caveats
from seqgd.settings import Settings
from seqgd.utils.arrays import Floats, Ints
from seqgd.utils.blocks import products
from seqgd.utils.text import listed
from seqgd.utils.threads import serial_blas

UNNAMED = "\0unnamed"
"""The task into which all batches without a name are merged."""


@dataclass(frozen=True, eq=False)
class Learner:
    """What Gaussian replay knows so far. It never changes, so a failed call loses nothing.

    A plan needs two classes. While only one has been shown, the plan names a second that is never
    predicted, such as "not cat" beside "cat".
    """

    plan: Plan
    arrays: NamedArrays
    fingerprints: Mapping[str, str]
    """A hash of each named task's rows, which tells its return from new rows under its name."""
    is_solved: bool = True
    """Whether the stored weights account for all the rows. An unnamed batch does not train them."""

    @classmethod
    def empty(cls, encoding: Encoding) -> Self:
        """Make a learner without tasks, for rows with these columns."""
        plan = Plan(
            tasks=(),
            rows=(),
            encoding=encoding,
            classes=Classes(()),
            scaling=Scaling(),
            intercept=True,
            loss="logistic",
            steps=(),
            order=Order("cyclic", 0),
            l2=1.0,
            correct_drift=False,
            kernel="general",
            step_rule="solver",
            step_size=None,
            solver="gaussian-replay",
        )
        return cls(plan, Memory(np.zeros((0, encoding.width + 1)), ()).to_arrays(), {})

    @classmethod
    def of_run(
        cls, plan: Plan, state: State, labels: Sequence[Label], tasks: Mapping[str, Rows]
    ) -> Self:
        """Make a learner that goes on from a run, given its classes' labels and its tasks' rows."""
        run = cls(replace(plan, classes=Classes(tuple(labels))), state.arrays, {})
        pairs = zip(tasks, run._memory.tasks, strict=True)
        visited = {name: task for name, task in pairs if task.blocks}
        memory = Memory(state.arrays["point"], tuple(visited.values()))
        order = Order("cyclic", len(visited), plan.order.seed)
        run = replace(run, plan=replace(run.plan, order=order))
        learner = run._replanned(list(visited), memory, (), max(plan.steps))
        marks = {name: fingerprint(tasks[name]) for name in visited if name != UNNAMED}
        return learner._holding(learner.arrays, marks, is_solved=True)

    @property
    def tasks(self) -> dict[str, int]:
        """The number of rows of each named task."""
        pairs = zip(self.plan.tasks, self.plan.rows, strict=True)
        return {name: rows for name, rows in pairs if name != UNNAMED}

    @property
    def classes(self) -> list[Label]:
        """The labels that the tasks have shown, sorted."""
        shown = np.flatnonzero(self.arrays["counts"].any(axis=0))
        return [self.plan.classes.values[number] for number in shown]

    @property
    def state(self) -> State:
        """The state that a model file stores. It has no count of stages, and no displacements."""
        return State(self.weights(self.plan.classes.values), arrays=self.arrays)

    def weights(self, classes: Sequence[Label]) -> Floats:
        """Return the weights for these classes, which include all that the tasks have shown."""
        rows = dict(zip(self.plan.classes.values, self._point, strict=True))
        shown, zeros = set(self.classes), np.zeros(self._point.shape[1])
        point = np.array([rows.get(label, zeros) for label in classes])
        return model_weights(point, np.array([label in shown for label in classes]))

    def accuracy(self, rows: Rows) -> float:
        """Return the share of these rows that it gets right. Those of a new class are all wrong."""
        with serial_blas():
            scores = products(rows.X, self._point[self.arrays["counts"].any(axis=0)])
        right = scores.argmax(axis=1) == _targets(rows, self.classes)
        return float(np.average(right, weights=rows.weights))

    def after_task(self, name: str, rows: Rows, settings: Settings) -> Self:
        """Return the learner after a stage on a task that is new, has returned, or has changed."""
        mark = fingerprint(rows)
        known = self._without_rows_of(name) if self._differs(name, rows, mark) else self
        learner, number, task = known._with_room_for(name, rows, settings)
        state = State(np.zeros(learner.plan.shape), arrays=learner.arrays)
        state = GaussianReplay(learner.plan).advance(state, {number: task}, np.array([number]))
        return learner._holding(state.arrays, {**self.fingerprints, name: mark}, is_solved=True)

    def after_batch(self, rows: Rows, settings: Settings) -> Self:
        """Return the learner with these rows merged in for good. It trains only when looked at."""
        learner, number, batch = self._with_room_for(UNNAMED, rows, settings)
        with serial_blas():
            memory = GaussianReplay(learner.plan).merged(learner._memory, batch, number)
        return learner._holding(memory.to_arrays(), self.fingerprints, is_solved=False)

    def without(self, names: Sequence[str]) -> Self:
        """Return a learner that depends on nothing but the blocks of the other tasks.

        The weights and every task's correction were shaped by these tasks, so they go too.
        """
        if unknown := [name for name in names if name not in self.tasks]:
            known = f"The tasks are {listed(list(self.tasks))}." if self.tasks else "None is named."
            raise InputError(f"There is no task {listed(unknown)}. {known}")
        pairs = zip(self.plan.tasks, self._memory.tasks, strict=True)
        kept = {name: TaskMemory(task.blocks) for name, task in pairs if name not in names}
        if not kept:
            raise InputError(
                f"Without {listed(list(names))} the model would hold nothing. Discard it instead."
            )
        memory = Memory(np.zeros_like(self.arrays["point"]), tuple(kept.values()))
        learner = self._replanned(list(kept), memory, (), max(self.plan.steps))
        with serial_blas():
            memory = GaussianReplay(learner.plan).solved(learner._memory)
        marks = {name: mark for name, mark in self.fingerprints.items() if name in kept}
        return learner._holding(memory.to_arrays(), marks, is_solved=True)

    def warnings(self, names: Iterable[str]) -> list[str]:
        """Return what a user must know once these tasks have been learnt."""
        diagnosis = GaussianReplay(self.plan).diagnose(State(np.zeros(0), arrays=self.arrays))
        numbers = [self.plan.tasks.index(name) for name in names]
        revealing = revealing_blocks(self.arrays["counts"][numbers])
        # Unnamed batches take constant memory, so their rows will outweigh it soon enough.
        ratio = diagnosis.state_over_rows if self.tasks else None
        diagnosis = replace(diagnosis, revealing_blocks=revealing, state_over_rows=ratio)
        return caveats(self.plan, diagnosis)

    @property
    def _memory(self) -> Memory:
        return Memory.from_arrays(self.arrays)

    @cached_property
    def _point(self) -> Floats:
        """The softmax weights. Later calls never start from these, so looking changes nothing."""
        if self.is_solved:
            return self.arrays["point"]
        with serial_blas():
            return GaussianReplay(self.plan).solved(self._memory).point

    def _differs(self, name: str, rows: Rows, mark: str) -> bool:
        """Return whether the learner holds other rows under this name."""
        if name not in self.plan.tasks:
            return False
        counts = self.arrays["counts"][self.plan.tasks.index(name)]
        held = {self.plan.classes.values[label] for label in np.flatnonzero(counts)}
        return mark != self.fingerprints.get(name) or held != set(rows.labels)

    def _without_rows_of(self, name: str) -> Self:
        memory = self._memory.with_task(self.plan.tasks.index(name), TaskMemory())
        return replace(self, arrays=memory.to_arrays())

    def _with_room_for(
        self, name: str, rows: Rows, settings: Settings
    ) -> tuple[Self, int, SmallObjective]:
        """Return a learner that plans for the task, and with it the task's number and loss."""
        names, memory = list(self.plan.tasks), self._memory
        if name not in names:
            names.append(name)
            memory = replace(memory, tasks=(*memory.tasks, TaskMemory()))
        plan = replace(
            self.plan,
            l2=settings.l2,
            intercept=settings.intercept,
            loss=settings.loss if isinstance(settings.loss, str) else "custom",
            order=replace(self.plan.order, seed=settings.seed),
        )
        assert isinstance(settings.steps, int)
        learner = replace(self, plan=plan)._replanned(names, memory, rows.labels, settings.steps)
        number, labels = names.index(name), learner.plan.classes.values
        outputs = learner.plan.shape[0]
        task = SmallObjective(rows.X, _targets(rows, labels), True, outputs, rows.weights)
        counts, added = learner.arrays["counts"].copy(), class_counts(task, len(labels))[0]
        counts[number] = counts[number] + added if name == UNNAMED else added
        GaussianReplay(learner.plan).require_room(counts)
        return learner, number, task

    def _replanned(
        self, names: Sequence[str], memory: Memory, coming: Iterable[Label], steps: int
    ) -> Self:
        """Return a learner of these tasks, for the classes that have blocks or are `coming`."""
        before = self.plan.classes.values
        labels = sorted_labels({*(before[i] for i in np.flatnonzero(memory.seen)), *coming})
        check_class_count(len(labels))
        if len(labels) == 1:
            labels = [f"not {labels[0]}", *labels]
        plan = replace(
            self.plan,
            tasks=tuple(names),
            classes=Classes(tuple(labels)),
            steps=(steps,) * len(names),
            order=replace(self.plan.order, tasks=len(names)),
        )
        GaussianReplay(plan).shapes()  # This refuses what it cannot take, before any allocation.
        places = {label: number for number, label in enumerate(labels)}
        numbers = {old: places[label] for old, label in enumerate(before) if label in places}
        return replace(self, plan=plan, arrays=memory.renumbered(numbers, len(labels)).to_arrays())

    def _holding(self, arrays: NamedArrays, marks: Mapping[str, str], *, is_solved: bool) -> Self:
        """Return a learner with these arrays, whose plan has the sizes of their tasks."""
        rows = tuple(arrays["counts"].sum(axis=1).astype(int).tolist())
        masses = tuple(arrays["masses"].sum(axis=1).tolist())
        plan = replace(self.plan, rows=rows, weighted_rows=None if masses == rows else masses)
        return type(self)(plan, arrays, marks, is_solved)


def fingerprint(rows: Rows) -> str:
    """Return a hash of a task's rows, whatever the type of their labels."""
    return replace(rows, labels=tuple(map(str, rows.labels))).fingerprint()


def _targets(rows: Rows, classes: Sequence[Label]) -> Ints:
    """Return the position of each row's label among `classes`, or −1 if it is not there."""
    places = {label: number for number, label in enumerate(classes)}
    return np.array([places.get(label, -1) for label in rows.labels], np.int64)[rows.codes]
