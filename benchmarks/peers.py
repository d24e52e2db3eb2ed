"""Sequential GD as a careful user would write it, in float64.

Each peer takes a `Job`, does its set-up, and returns a function that trains from zero for a number
of cycles. Gradients are written by hand, which is faster than automatic differentiation. Each
library's `add(out, keep, scale, w, *task)` gives keep·out + scale·∇L(w), in place where it can.
"""

import warnings
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy import sparse, special

jax.config.update("jax_enable_x64", True)


@dataclass
class Job:
    tasks: list
    """Give signed rows (Z,) for two classes, or rows and one-hot labels (X, Y) for several."""
    eta: float
    steps: int
    l2: float = 0.0
    proximal: float = 0.0
    correct_drift: bool = False
    solver: str = "gd"
    batches: np.ndarray | None = None
    """Draw beforehand the rows of each step of the run."""

    @property
    def binary(self):
        return len(self.tasks[0]) == 1

    @property
    def sparse(self):
        return sparse.issparse(self.tasks[0][0])

    @property
    def shape(self):
        """The weights have their classes last for sparse products, and first for dense ones."""
        columns = self.tasks[0][0].shape[1]
        if self.binary:
            return (columns,)
        classes = self.tasks[0][1].shape[1]
        return (columns, classes) if self.sparse else (classes, columns)

    def as_seqgd(self, w):
        return np.asarray(w).T if self.sparse else np.asarray(w)


def _cycle(job, add, zeros, repeat, tasks, batch):
    """Return the first state, and a function that takes a state through a cycle, in any library.

    A state is the weights, the solver's moments, the count of steps, and each task's drift.
    """
    eta, decay = job.eta, job.l2 / len(tasks) + job.proximal

    def step(state, task, push):
        w, moments, t = state
        scale = 1.0
        if job.batches is not None:
            task, scale = batch(task, t), len(task[0]) / job.batches.shape[1]
        if job.solver == "gd":
            w = add(w, 1 - eta * decay, -eta * scale, w, *task)
            if push is not None:
                w += push
        elif job.solver == "momentum":
            moments = (add(moments[0], 0.9, scale, w, *task),)
            w -= eta * moments[0]
        elif job.solver == "normalized":
            g = add(moments[0], 0, scale, w, *task)
            w -= eta / (g @ g) ** 0.5 * g
        else:
            g = add(zeros(), 0, scale, w, *task)
            m, v = moments = 0.9 * moments[0] + 0.1 * g, 0.999 * moments[1] + 0.001 * g * g
            w -= eta / (1 - 0.9 ** (t + 1)) * m / ((v / (1 - 0.999 ** (t + 1))) ** 0.5 + 1e-8)
        return w, moments, t + 1

    def cycle(state):
        state, drift = state[:3], list(state[3])
        for m, task in enumerate(tasks):
            push = eta * job.proximal * state[0] if job.proximal else None
            if drift:
                before, push = 1 * state[0], eta * (drift[m] - sum(drift) / len(drift))
            state = repeat(job.steps, lambda it, task=task, push=push: step(it, task, push), state)
            if drift:
                drift[m] = ((before - state[0]) / job.steps + push) / eta
        return (*state, drift)

    def first():
        moments = tuple(zeros() for _ in range({"gd": 0, "adam": 2}.get(job.solver, 1)))
        return zeros(), moments, 0, [zeros() for _ in tasks if job.correct_drift]

    return first, cycle


def _repeat(count, function, state):
    for _ in range(count):
        state = function(state)
    return state


def _python_loop(job, add, zeros, tasks, batches):
    def batch(task, t):
        Z = task[0][batches[t]]
        return Z, Z.T

    first, cycle = _cycle(job, add, zeros, _repeat, tasks, batch)
    return lambda cycles: job.as_seqgd(_repeat(cycles, cycle, first())[0])


def with_numpy(job):
    def add(out, keep, scale, w, X, Xt, Y=None):
        if job.binary:
            gradient, scale = Xt @ special.expit(-(X @ w)), -scale
        elif job.sparse:
            gradient = Xt @ (special.softmax(X @ w, axis=1) - Y)
        else:
            gradient = (special.softmax(w @ Xt, axis=0) - Y.T) @ X
        if keep != 1:
            out *= keep
        gradient *= scale
        out += gradient
        return out

    tasks = [(X, X.T, *labels) for X, *labels in job.tasks]
    return _python_loop(job, add, lambda: np.zeros(job.shape), tasks, job.batches)


def with_torch(job):
    def tensor(X):
        if not sparse.issparse(X):
            return torch.from_numpy(X)
        X = X.tocsr()
        with warnings.catch_warnings(action="ignore"):  # CSR tensors are marked as beta.
            return torch.sparse_csr_tensor(X.indptr, X.indices, X.data, X.shape)

    def add(out, keep, scale, w, X, Xt, Y=None):
        if job.binary:
            return out.addmv_(Xt, torch.mv(X, w).neg_().sigmoid_(), beta=keep, alpha=-scale)
        if job.sparse:
            return out.addmm_(Xt, torch.softmax(X @ w, dim=1).sub_(Y), beta=keep, alpha=scale)
        return out.addmm_(torch.softmax(X @ w.T, dim=1).sub_(Y).T, X, beta=keep, alpha=scale)

    def zeros():
        return torch.zeros(job.shape, dtype=torch.float64)

    tasks = [tuple(map(tensor, (X, X.T, *labels))) for X, *labels in job.tasks]
    batches = None if job.batches is None else tensor(job.batches)
    return torch.inference_mode()(_python_loop(job, add, zeros, tasks, batches))


def with_jax(job):
    """Compile one program, with the tasks unrolled so that none is sliced out of a stack."""

    def add_dense(out, keep, scale, w, X, Y=None):
        if job.binary:
            gradient, scale = jax.nn.sigmoid(-(X @ w)) @ X, -scale
        else:
            gradient = (jax.nn.softmax(X @ w.T) - Y).T @ X
        return keep * out + scale * gradient if keep else scale * gradient

    def add_sparse(out, keep, scale, w, values, columns, Y=None):
        """Every row has the same number of entries, which a gather and a scatter can exploit."""
        values = values if job.binary else values[:, :, None]
        scores = (values * w[columns]).sum(axis=1)
        slopes = -jax.nn.sigmoid(-scores) if job.binary else jax.nn.softmax(scores) - Y
        return (keep * out).at[columns].add(scale * slopes[:, None] * values)

    def repeat(count, function, state):
        return jax.lax.fori_loop(0, count, lambda _, it: function(it), state)

    @jax.jit
    def program(tasks, batches, cycles):
        def batch(task, t):
            return (task[0][batches[t]],)

        add = add_sparse if job.sparse else add_dense
        first, cycle = _cycle(job, add, lambda: jnp.zeros(job.shape), repeat, tasks, batch)
        return repeat(cycles, cycle, first())[0]

    tasks = job.tasks
    if job.sparse:
        tasks = [
            (X.data.reshape(X.shape[0], -1), X.indices.reshape(X.shape[0], -1), *labels)
            for X, *labels in tasks
        ]
    on_device = jax.tree.map(jnp.asarray, (tasks, job.batches))
    return lambda cycles: job.as_seqgd(program(*on_device, cycles))


PEERS = {"NumPy": with_numpy, "PyTorch": with_torch, "JAX": with_jax}
