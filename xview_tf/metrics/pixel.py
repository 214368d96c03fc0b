"""PSNR, SSIM and sharpness difference of two uint8 images of shape (height, width, 3). Higher is better.

The `standard` variants have the usual definitions. The `paper` variants follow Regmi and Borji's scripts.

A `mask` is boolean with shape (height, width), and true at the pixels to leave out. A metric then averages only the
windows or gradients that contain none of them, and is NaN if there is no such term.
"""

import math

import cv2
import numpy as np

SSIM_WINDOW_SIZE = 11  # also the minimum height and width
MAX_DECIBELS = 100.0  # the score of identical images; neither a mean nor JSON can hold infinity

_SSIM_MARGIN = SSIM_WINDOW_SIZE // 2
_SSIM_KERNEL = cv2.getGaussianKernel(SSIM_WINDOW_SIZE, 1.5, cv2.CV_32F)
_SSIM_C1 = (0.01 * 255) ** 2
_SSIM_C2 = (0.03 * 255) ** 2
_LUMA_WEIGHTS = np.array([[0.299, 0.587, 0.114]], np.float32)
_PAPER_SCALE = 128  # the scripts scale images in [0, 1] as if they were in [-1, 1], which adds 5.9866 dB
_PAPER_MIN_ERROR = 1e-4
_MASK_FILL_LEVEL = np.uint8(128)


def compute_psnr(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None = None) -> float:
    return _convert_to_decibels(_compute_mse(a, b, mask))


def compute_ssim(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return the mean SSIM of the channels (Wang et al. 2004), with an unpadded Gaussian window."""
    return sum(_compute_plane_ssim(*planes, mask) for planes in zip(cv2.split(a), cv2.split(b), strict=True)) / 3


def compute_sharpness(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return the sharpness difference (Mathieu et al. 2016) over pixels with a left and an upper neighbor."""
    sum_a, sum_b = (cv2.add(*_compute_gradients(image), dtype=cv2.CV_16S) for image in (a, b))
    return _convert_to_decibels(_compute_mean_error(sum_a, sum_b, cv2.NORM_L1, _mask_gradients(mask)) / 255)


def compute_paper_psnr(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None = None) -> float:
    return _convert_to_paper_decibels(_compute_mse(a, b, mask))


def compute_paper_ssim(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return the SSIM of luma with a "full" convolution, whose shared zero padding raises the score."""
    padding = SSIM_WINDOW_SIZE - 1
    luma_a, luma_b = (np.pad(cv2.transform(image.astype(np.float32), _LUMA_WEIGHTS), padding) for image in (a, b))
    return _compute_plane_ssim(luma_a, luma_b, None if mask is None else np.pad(mask, padding))


def compute_paper_sharpness(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None = None) -> float:
    gradient_pairs = zip(_compute_gradients(a[:-1, :-1]), _compute_gradients(b[:-1, :-1]), strict=True)
    gradient_mask = None if mask is None else _mask_gradients(mask[:-1, :-1])
    error = sum(_compute_mean_error(*gradients, cv2.NORM_L1, gradient_mask) for gradients in gradient_pairs)
    # The scripts divide the sum over the interior by the size of the whole image.
    return _convert_to_paper_decibels(error * a[1:-1, 1:-1].size / (255 * a.size))


PIXEL_METRICS = {
    "standard.psnr": compute_psnr,
    "standard.ssim": compute_ssim,
    "standard.sharpness": compute_sharpness,
    "paper.psnr": compute_paper_psnr,
    "paper.ssim": compute_paper_ssim,
    "paper.sharpness": compute_paper_sharpness,
}


def fill_masked_pixels(images: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return an image or a batch with gray where `mask` is true, for a metric that takes only whole images."""
    return images if mask is None else np.where(mask[..., None], _MASK_FILL_LEVEL, images)


def _compute_mse(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None) -> float:
    """Return the mean squared error of the images scaled to [0, 1]."""
    return _compute_mean_error(a, b, cv2.NORM_L2SQR, mask) / 255**2


def _compute_mean_error(a: np.ndarray, b: np.ndarray, norm_type: int, mask: np.ndarray | None) -> float:
    if mask is not None:
        a, b = a[~mask], b[~mask]
    return cv2.norm(a, b, norm_type) / a.size if a.size else math.nan


def _convert_to_decibels(error: float) -> float:
    return min(10 * math.log10(1 / error), MAX_DECIBELS) if error else MAX_DECIBELS  # In this order, NaN stays NaN.


def _convert_to_paper_decibels(error: float) -> float:
    return 10 * math.log10(255**2 / max(_PAPER_SCALE**2 * error, _PAPER_MIN_ERROR))


def _mask_gradients(mask: np.ndarray | None) -> np.ndarray | None:
    """Return which results of `_compute_gradients` depend on a masked pixel."""
    return None if mask is None else mask[1:, 1:] | mask[1:, :-1] | mask[:-1, 1:]


def _compute_gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    interior = image[1:, 1:]
    return cv2.absdiff(interior, image[1:, :-1]), cv2.absdiff(interior, image[:-1, 1:])


def _compute_plane_ssim(a: np.ndarray, b: np.ndarray, mask: np.ndarray | None) -> float:
    # Expressed in a + b and a - b, SSIM needs four Gaussian filters instead of five.
    sum_mean, sum_variance = _compute_moments(cv2.add(a, b, dtype=cv2.CV_32F), 2 * _SSIM_C1, 2 * _SSIM_C2)
    difference_mean, difference_variance = _compute_moments(cv2.subtract(a, b, dtype=cv2.CV_32F), 0, 0)
    ssim_map = (sum_mean - difference_mean) * (sum_variance - difference_variance)
    ssim_map /= (sum_mean + difference_mean) * (sum_variance + difference_variance)
    interior = np.s_[_SSIM_MARGIN:-_SSIM_MARGIN, _SSIM_MARGIN:-_SSIM_MARGIN]
    terms = ssim_map[interior]
    if mask is not None:
        window = np.ones((SSIM_WINDOW_SIZE, SSIM_WINDOW_SIZE), np.uint8)
        terms = terms[cv2.dilate(mask.astype(np.uint8), window)[interior] == 0][:, None]
    return cv2.mean(terms)[0] if terms.size else math.nan


def _compute_moments(plane: np.ndarray, mean_offset: float, variance_offset: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared local mean and the local variance, each plus its offset. Overwrites `plane`."""
    # Centering avoids catastrophic cancellation in float32 when the variance is small.
    global_mean = cv2.mean(plane)[0]
    plane -= global_mean
    mean: np.ndarray = cv2.sepFilter2D(plane, -1, _SSIM_KERNEL, _SSIM_KERNEL)
    variance: np.ndarray = cv2.sepFilter2D(plane * plane, -1, _SSIM_KERNEL, _SSIM_KERNEL, delta=variance_offset)
    variance -= mean * mean
    mean += global_mean
    mean *= mean
    mean += mean_offset
    return mean, variance
