"""The pixels that an evaluation leaves out of every row's scores: the capture vehicle and the black nadir."""

from functools import partial

import numpy as np

from xview_tf.errors import ConfigurationError
from xview_tf.evaluation.evaluation_set import EvaluationSet
from xview_tf.evaluation.options import Options


def find_target_mask(options: Options, evaluation_set: EvaluationSet) -> np.ndarray | None:
    """Return a boolean image of the scored crop that is true at the pixels to leave out, or None if there are none.

    It is found as in training, from the data alone, so it is the same for every model.
    """
    is_ground = evaluation_set.target_view == "ground" and options.direction != "g2a"
    if options.mask_vehicle and not is_ground:
        raise ConfigurationError("--mask_vehicle cannot be used with the direction g2a. Remove --mask_vehicle.")
    is_default = is_ground and evaluation_set.shows_panoramas and options.protocol == "standard"
    if not (is_default if options.mask_vehicle is None else options.mask_vehicle):
        return None
    from xview_tf.calibration.vehicle_mask import find_prepared_mask  # deferred: SciPy is slow to import

    pairs = evaluation_set.vehicle_pairs or evaluation_set.pairs
    return find_prepared_mask(pairs, partial(evaluation_set.prepare_target, is_labels=True))


def describe_mask(mask: np.ndarray) -> str:
    """Return the report's note on `mask`."""
    return (
        f"The capture vehicle and the black nadir, {mask.mean():.0%} of each image, are not scored in any row. The "
        "feature networks see gray there, so compare only scores with this mask. --nomask_vehicle scores every pixel."
    )
