"""Runs training steps on four logical CPUs and prints the results as JSON. Devices are fixed once per process."""

import json
from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from xview_tf.training.distribution import create_distribution
from xview_tf.training.optimizers import add_loss_scaling
from xview_tf.training.trainer import compile_train_step


def run_step(precision, replica_gradients):
    """Apply one SGD step to zeros in a new distribution. Returns each replica's variable, and the loss scale."""
    distribution = create_distribution("cpu", precision, batch_size=len(replica_gradients))
    gradients = tf.constant(replica_gradients, tf.float32)
    with distribution.scope():
        variable = keras.Variable(np.zeros(gradients.shape[1], "float32"))
        optimizer = add_loss_scaling(keras.optimizers.SGD(1.0))
        optimizer.build([variable])

    def apply_gradient():
        gradient = gradients[tf.distribute.get_replica_context().replica_id_in_sync_group]
        optimizer.apply([optimizer.scale_loss(gradient)], [variable])

    tf.function(lambda: distribution.strategy.run(apply_gradient), autograph=False)()
    values = [value.numpy().tolist() for value in distribution.strategy.experimental_local_results(variable.value)]
    return {"values": values, "scale": float(optimizer.scale_loss(1.0))}


def run_normalized_step(jit_compile):
    """Train through synchronized batch normalization on two devices. Returns the kernel and the executed operations."""
    distribution = replace(create_distribution("cpu", "float32", batch_size=2), jit_compile=jit_compile)
    inputs = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
    with distribution.scope():
        dense = keras.layers.Dense(2, kernel_initializer=keras.initializers.RandomNormal(seed=0))
        model = keras.Sequential([keras.Input((3,)), dense, keras.layers.BatchNormalization(synchronized=True)])
        optimizer = keras.optimizers.SGD(0.1)
        optimizer.build(model.trainable_weights)

    def train_step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.exp(model(batch, training=True)))
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return {"loss": loss}

    batch = distribution.strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(inputs[replica.replica_id_in_sync_group])
    )
    with context.collect_graphs() as graphs:
        compile_train_step(SimpleNamespace(train_step=train_step), distribution)(batch)
    operations = sorted({(node.op, node.device[-5:]) for graph in graphs for node in graph.node})
    return {"kernel": dense.kernel.numpy().tolist(), "operations": operations}


if __name__ == "__main__":
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
    )
    results = {
        "first": run_step("float32", [[1], [2]]),
        "other_shape": run_step("float32", [[1, 2, 3], [4, 5, 6]]),
        "other_device_count": run_step("float32", [[1, 2]] * 3),
        "finite": run_step("mixed_float16", [[1], [2]]),
        "overflow_0": run_step("mixed_float16", [[np.inf], [2]]),
        "overflow_1": run_step("mixed_float16", [[1], [np.inf]]),
        "uncompiled": run_normalized_step(jit_compile=False),
        "compiled": run_normalized_step(jit_compile=True),
        "description": create_distribution("cpu", "auto", batch_size=6).description,
    }
    print(json.dumps(results))
