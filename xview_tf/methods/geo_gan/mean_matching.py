"""A loss on the difference between the mean features of all generated and all real images."""

from typing import Any

from keras import KerasTensor, layers, ops

_DECAY = 0.98
_MIN_NORM = 1e-3


class MeanMatchingLoss(layers.Layer):
    """Estimates the norm of the difference between two distributions' channel means, from small batches.

    The norm of one batch's difference is mostly sampling noise. This instead projects that difference on the direction
    of its moving average, which each call updates. So the gradient removes only what all generated images have in
    common, such as an artifact or the absence of a kind of object.
    """

    def __init__(self, channel_count: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.average = self.add_weight(
            (channel_count,), "zeros", trainable=False, aggregation="only_first_replica", name="average"
        )
        self.built = True

    def call(self, generated: KerasTensor, real: KerasTensor) -> KerasTensor:
        difference = ops.mean(generated - real, (0, 1, 2))
        average = _DECAY * self.average + (1 - _DECAY) * ops.stop_gradient(difference)
        self.average.assign(average)
        return ops.sum(difference * average) / (ops.norm(average) + _MIN_NORM)
