"""Training tasks: Keras models whose `train_step` updates a `Generator`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import KerasTensor, ops

from xview_tf.networks.preprocessing import to_network_range
from xview_tf.networks.synthesis_generator import Generator
from xview_tf.training.optimizers import add_loss_scaling, get_inner_optimizer
from xview_tf.training.variable_names import NamedVariables, name_optimizer_variables, name_variables

type Tensors = dict[str, KerasTensor]


class StepSeedGenerator(keras.random.SeedGenerator):
    """A seed generator for one step. It has no variable, so it needs no checkpoint and can be created in a graph.

    The nth draw that is traced from it gets the seed (`base_seed` + n, `stream`).
    """

    def __init__(self, base_seed: int, stream: KerasTensor) -> None:
        self._seeds = itertools.count(base_seed)
        self._stream = stream

    def next(self, ordered: bool = True) -> KerasTensor:
        return ops.stack([ops.array(next(self._seeds), "int32"), ops.cast(self._stream, "int32")])


class TrainingTask(keras.Model):
    """Minimizes the weighted sum of `compute_losses` with one optimizer. A subclass defines that method.

    A batch holds the preparation's tensors, the target "image" and any target "segmentation", with images in [-1, 1].
    It also holds "step", the int32 count of this task's updates, and "seed", a `StepSeedGenerator` for
    `keras.random` whose draws are a function of the run's seed, the stage, the step and the replica.

    Layers and weights that a subclass assigns to attributes are saved in checkpoints, except `frozen_models`.

    Args:
        model: The generator to train.
        optimizer: Unbuilt. Loss scaling is added under float16.
        generator_variables: The variables to update. The default is all of `model`'s trainable ones.
        frozen_models: Pretrained models that only the losses use. They are neither trained nor saved.
        average_decay: If positive, the decay of an exponential moving average of `generator_variables`. That average
            is what is validated and saved.
        average_warmup_steps: The decay is at most step / (step + `average_warmup_steps`).

    Attributes:
        base_seed: Determines each batch's "seed". The trainer sets it.
        extra_losses: The caller's additional loss terms by name. The trainer sets them.
    """

    def __init__(
        self,
        model: Generator,
        optimizer: keras.Optimizer,
        *,
        generator_variables: Sequence[keras.Variable] | None = None,
        frozen_models: Sequence[keras.Model] = (),
        average_decay: float = 0.0,
        average_warmup_steps: int = 9,
    ) -> None:
        super().__init__(name="task")
        self.model = model
        self.frozen_models = list(frozen_models)
        for frozen_model in frozen_models:
            frozen_model.trainable = False
        self.generator_variables = list(model.trainable_weights if generator_variables is None else generator_variables)
        self.average_decay, self.average_warmup_steps = average_decay, average_warmup_steps
        self.averages = [self._create_average(variable) for variable in self.generator_variables if average_decay]
        self.base_seed = 0
        self.extra_losses: Mapping[str, Callable[[Tensors, Tensors], KerasTensor]] = {}
        self.built = True
        self.compile(_build_optimizer(optimizer, self.generator_variables), jit_compile=False, auto_scale_loss=False)

    def compute_outputs(self, batch: Tensors) -> Tensors:
        """Run the network in training mode, once per step.

        Override this to add inputs such as noise or an appearance code, or outputs that several losses share.
        """
        network = self.model.network
        return network({name: batch[name] for name in network.input}, training=True)

    def compute_losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """Return the generator's float32 scalar losses, by the names that they are logged under."""
        raise NotImplementedError

    def get_loss_weight(self, name: str) -> Any:
        """Return the factor of the loss `name` in the total."""
        return 1.0

    def compute_total_loss(self, batch: Tensors, outputs: Tensors) -> tuple[KerasTensor, Tensors]:
        """Return the generator's total loss, including extra losses and regularizers, and its unweighted terms."""
        losses = self.compute_losses(batch, outputs)
        total = sum(self.get_loss_weight(name) * loss for name, loss in losses.items())
        extra = {f"extra_{name}": function(batch, outputs) for name, function in self.extra_losses.items()}
        if regularizers := self.model.network.losses:
            extra["regularization"] = sum(regularizers)
        extra = {name: ops.cast(ops.mean(loss), "float32") for name, loss in extra.items()}
        return sum(extra.values(), total), losses | extra

    def update_discriminators(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """Update other networks between the generator's forward pass and its losses, and return their losses."""
        return {}

    def train_step(self, data: Tensors) -> Tensors:
        """Apply one update for a batch of the input pipeline, and return the losses by name."""
        step = ops.cast(self.optimizer.iterations, "int32")
        replica = tf.distribute.get_replica_context()
        stream = step * replica.num_replicas_in_sync + replica.replica_id_in_sync_group
        batch = to_network_range(data) | {"step": step, "seed": StepSeedGenerator(self.base_seed, stream)}
        with _create_gradient_tape(self.generator_variables) as tape:
            outputs = self.compute_outputs(batch)
        discriminator_losses = self.update_discriminators(batch, outputs)
        with tape:
            total, losses = self.compute_total_loss(batch, outputs)
            total = _scale_loss(total, self.optimizer)
        self.optimizer.apply(tape.gradient(total, self.generator_variables), self.generator_variables)
        if self.averages:
            self._update_averages(ops.cast(step, "float32"))
        return losses | discriminator_losses

    def list_saved_weights(self) -> list[keras.Variable]:
        """Return `model.weights`, with its moving average in place of each weight that has one."""
        averages = dict(zip(map(id, self.generator_variables), self.averages, strict=False))
        return [averages.get(id(weight), weight) for weight in self.model.weights]

    def get_checkpoint_variables(self) -> dict[str, NamedVariables]:
        """Return the task's own state, without the model's, by group and name."""
        names = {id(variable): name for name, variable in name_variables(self).items()}
        trained = {
            names[id(variable)].removeprefix(f"{self.model.name}/"): variable for variable in self.generator_variables
        }
        groups = {
            "optimizer": name_optimizer_variables(get_inner_optimizer(self.optimizer), trained),
            "averages": dict(zip(trained, self.averages, strict=False)),
            **self._get_discriminator_state(),
        }
        listed = [variable for group in groups.values() for variable in group.values()]
        listed += [variable for model in (self.model, *self.frozen_models) for variable in model.variables]
        return groups | {"task": name_variables(self, set(map(id, listed)))}

    def _get_discriminator_state(self) -> dict[str, NamedVariables]:
        return {}

    def _create_average(self, variable: keras.Variable) -> keras.Variable:
        return self.add_weight(
            variable.shape, "zeros", trainable=False, autocast=False, aggregation="only_first_replica", name="average"
        )

    def _update_averages(self, step: KerasTensor) -> None:
        # The decay is 0 at the first step, so an average needs no initial value.
        decay = ops.minimum(self.average_decay, step / (step + self.average_warmup_steps))
        for average, variable in zip(self.averages, self.generator_variables, strict=True):
            average.assign(decay * average + (1 - decay) * variable)


class AdversarialTask(TrainingTask):
    """Updates discriminators first, and then the generator against the updated ones, from one forward pass.

    A subclass defines `compute_discriminator_losses`, and `compute_losses` with the generator's adversarial terms.

    Args:
        discriminators: Built layers or models by name. If there are none, the task is a plain `TrainingTask`.
        discriminator_optimizer: One optimizer for all discriminators, or one for each by its name.
        **options: The keyword arguments of `TrainingTask`.
    """

    def __init__(
        self,
        model: Generator,
        optimizer: keras.Optimizer,
        discriminators: Mapping[str, keras.Layer],
        discriminator_optimizer: keras.Optimizer | Mapping[str, keras.Optimizer],
        **options: Any,
    ) -> None:
        super().__init__(model, optimizer, **options)
        self.discriminators = dict(discriminators)
        if isinstance(discriminator_optimizer, Mapping):
            groups = [
                (f"{name}_discriminator_optimizer", discriminator_optimizer[name], [name]) for name in discriminators
            ]
        else:
            groups = (
                [("discriminator_optimizer", discriminator_optimizer, list(discriminators))] if discriminators else []
            )
        self._updaters = [_DiscriminatorUpdater(*group, discriminators) for group in groups]

    def compute_discriminator_losses(self, batch: Tensors, outputs: Tensors) -> Tensors:
        """Return each discriminator's float32 scalar loss, by its name. No gradient reaches the generator."""
        raise NotImplementedError

    def update_discriminators(self, batch: Tensors, outputs: Tensors) -> Tensors:
        if not self._updaters:
            return {}
        variables = [updater.variables for updater in self._updaters]
        with _create_gradient_tape([variable for group in variables for variable in group]) as tape:
            losses = self.compute_discriminator_losses(batch, outputs)
            total = sum(updater.scale_losses(losses) for updater in self._updaters)
        for updater, gradients in zip(self._updaters, tape.gradient(total, variables), strict=True):
            updater.optimizer.apply(gradients, updater.variables)
        return {f"discriminator_{name}": loss for name, loss in losses.items()}

    def _get_discriminator_state(self) -> dict[str, NamedVariables]:
        frozen_ids = {id(variable) for model in self.frozen_models for variable in model.variables}
        variables = {
            f"{discriminator_name}/{name}": variable
            for discriminator_name, discriminator in self.discriminators.items()
            for name, variable in name_variables(discriminator, frozen_ids).items()
        }
        state = {"discriminators": variables}
        for updater in self._updaters:
            state[updater.name] = name_optimizer_variables(get_inner_optimizer(updater.optimizer), variables)
        return state


class _DiscriminatorUpdater:
    """One optimizer, with the variables and the loss names of the discriminators that it updates."""

    def __init__(
        self, name: str, optimizer: keras.Optimizer, loss_names: list[str], discriminators: Mapping[str, keras.Layer]
    ) -> None:
        self.name = name
        self.loss_names = loss_names
        self.variables = [weight for loss_name in loss_names for weight in discriminators[loss_name].trainable_weights]
        self.optimizer = _build_optimizer(optimizer, self.variables)

    def scale_losses(self, losses: Tensors) -> KerasTensor:
        return _scale_loss(sum(losses[name] for name in self.loss_names), self.optimizer)


def _build_optimizer(optimizer: keras.Optimizer, variables: Sequence[keras.Variable]) -> keras.Optimizer:
    """Return `optimizer` with loss scaling if needed, and built, so that a checkpoint has slots to restore."""
    optimizer = add_loss_scaling(optimizer)
    optimizer.build(variables)
    return optimizer


def _create_gradient_tape(variables: Sequence[keras.Variable]) -> tf.GradientTape:
    """Return a tape that watches only `variables`, so that no gradient is computed and then discarded."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([variable.value for variable in variables])
    return tape


def _scale_loss(loss: KerasTensor, optimizer: keras.Optimizer) -> KerasTensor:
    """Divide `loss` by the replica count, because gradients are summed, and apply the optimizer's loss scale."""
    return optimizer.scale_loss(loss / tf.distribute.get_strategy().num_replicas_in_sync)
