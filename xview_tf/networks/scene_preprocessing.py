"""The "scene" preprocessing: the ray samples, with what a network needs to locate them on the whole tile."""

import tensorflow as tf
from keras import ops

from xview_tf.networks.preprocessing import RaySource, Signature, Tensors, register_preprocessor, round_to_uint8
from xview_tf.networks.rays import RESIZED_TILE_SIZE, resize_tile
from xview_tf.networks.warp import compute_pixel_centers


@register_preprocessor("scene")
class SceneSource(RaySource):
    """Adds the resized "tile", and "columns", of shape (1, view width, 4).

    The four numbers of a column are the camera's (x, y) and the column's direction (dx, dy), such that the ground at
    distance d is at (x + d × dx, y + d × dy), in tile coordinates from 0 to 1.
    """

    def prepare(self, image: tf.Tensor, pose: tf.Tensor) -> Tensors:
        prepared = super().prepare(image, pose)
        prepared["tile"] = round_to_uint8(resize_tile(image))  # the graph computes it once, for the rays too
        distances = self.rays.distances
        rows = tf.gather(compute_pixel_centers(len(distances)), [0, len(distances) - 1])
        x, y, _ = self.rays.map_to_tile(compute_pixel_centers(self.card.image_size[1])[None], rows[:, None], pose, ops)
        nearest, farthest = tf.unstack(tf.stack([x, y], -1))
        direction = (farthest - nearest) / (distances[-1] - distances[0])
        prepared["columns"] = tf.concat([nearest - distances[0] * direction, direction], -1)[None]
        return prepared

    def get_output_signature(self) -> Signature:
        return super().get_output_signature() | {
            "tile": tf.TensorSpec((*RESIZED_TILE_SIZE, 3), tf.uint8),
            "columns": tf.TensorSpec((1, self.card.image_size[1], 4), tf.float32),
        }
