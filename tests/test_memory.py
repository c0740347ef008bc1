"""Memory over many steps, tasks and models."""

import gc
import weakref

import numpy as np
import psutil
import tensorflow as tf

from tfmeta.engine.gradients import MetaGradient
from tfmeta.engine.jobs import build_evaluator
from tfmeta.engine.plan import plan_run
from tfmeta.engine.trainer import Trainer
from tfmeta.methods import build_learner


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


def trainer_for(tmp_path, **given):
    plan = plan_run({"way": 10, "filters": 8} | given, tmp_path)
    return Trainer(build_evaluator(plan.config.settings), plan.training, [])


def train(trainer, steps):
    for step in steps:
        trainer.step(trainer.training.batch(step), np.int32([0, step]))


def test_memory_is_flat_over_steps(tmp_path):
    trainer = trainer_for(tmp_path, dropout=0.1)
    train(trainer, range(100))
    warm = megabytes()
    train(trainer, range(100, 1100))
    assert megabytes() - warm < 20


def test_a_sweep_of_20_models_frees_each_model_and_its_graphs(tmp_path):
    kept = []
    for seed in range(20):
        trainer = trainer_for(tmp_path, seed=seed)
        train(trainer, range(1))
        graph = trainer.step.get_concrete_function(trainer.training.batch(0), np.int32([0, 0])).graph
        kept += [weakref.ref(trainer.learner), weakref.ref(graph)]
    del trainer, graph
    gc.collect()
    assert not [reference for reference in kept if reference()]


def test_nothing_in_a_maml_step_grows_with_the_tasks_but_its_input(tmp_path):
    plan = plan_run({"model": "maml", "tasks": 997, "filters": 4, "inner_steps": 1}, tmp_path)
    step = tf.function(MetaGradient(build_learner(plan.config.settings)).__call__)
    graph = step.get_concrete_function(plan.training.batch(0), np.int32([0, 0])).graph
    outputs = [
        output for operation in graph.get_operations() if "While" not in operation.type for output in operation.outputs
    ]
    per_task = [output for output in outputs if output.shape and any(size and size % 997 == 0 for size in output.shape)]
    assert {output.op.type for output in per_task} == {"Placeholder"}
    assert not [output for output in outputs if output.dtype == tf.variant]  # no list of results
