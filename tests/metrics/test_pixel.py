import numpy as np
import pytest
from scipy import ndimage, signal
from skimage import metrics

from xview_tf.metrics.pixel import PIXEL_METRICS, compute_paper_ssim, compute_psnr, compute_sharpness, compute_ssim


def create_image_pair(seed):
    """Return smooth, noisy or nearly flat bright images, of a random size from the minimum upwards."""
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(11, 70, 2), 3)
    brightness = 120 if seed % 4 == 3 else 0
    base = ndimage.gaussian_filter(rng.uniform(0, 255, shape), (seed % 4, seed % 4, 0)) + brightness
    noise = rng.normal(0, rng.choice([1, 10, 80]), shape)
    return tuple(np.clip(image, 0, 255).astype(np.uint8) for image in (base, base + noise))


@pytest.mark.parametrize("seed", range(16))
def test_standard_metrics_match_scikit_image(seed):
    a, b = create_image_pair(seed)
    expected = metrics.structural_similarity(a, b, channel_axis=2, gaussian_weights=True, use_sample_covariance=False)
    assert compute_ssim(a, b) == pytest.approx(expected, abs=1e-5)
    assert compute_psnr(a, b) == pytest.approx(metrics.peak_signal_noise_ratio(a, b))
    gradients = [abs(np.diff(x / 255, axis=0))[:, 1:] + abs(np.diff(x / 255, axis=1))[1:] for x in (a, b)]
    assert compute_sharpness(a, b) == pytest.approx(-10 * np.log10(abs(gradients[0] - gradients[1]).mean()))


@pytest.mark.parametrize("seed", range(8))
def test_paper_ssim_matches_full_convolution(seed):
    a, b = create_image_pair(seed)
    x, y = (image @ [0.299, 0.587, 0.114] for image in (a, b))
    window = np.outer(*[signal.windows.gaussian(11, 1.5)] * 2)
    mx, my, xx, yy, xy = (signal.convolve2d(plane, window / window.sum()) for plane in (x, y, x * x, y * y, x * y))
    expected = (2 * mx * my + 2.55**2) * (2 * (xy - mx * my) + 7.65**2)
    expected /= (mx**2 + my**2 + 2.55**2) * (xx - mx**2 + yy - my**2 + 7.65**2)
    assert compute_paper_ssim(a, b) == pytest.approx(expected.mean(), abs=1e-5)


def test_paper_metrics_match_test_vector():
    ramp = np.arange(64).reshape(8, 8, 1)
    a, b = (np.tile(x % 256, (2, 2, 1)).astype(np.uint8) for x in (ramp * [3, 5, 7], ramp * [4, 5, 6] + 10))
    expected = {"paper.ssim": 0.933429, "paper.psnr": 19.381565, "paper.sharpness": 16.689911}
    assert {key: PIXEL_METRICS[key](a, b) for key in expected} == pytest.approx(expected, abs=2e-6)
    assert compute_psnr(a, b) == pytest.approx(13.394961, abs=1e-6)


def test_identical_images_have_finite_scores():
    image, _ = create_image_pair(0)
    scores = [compute_metric(image, image) for compute_metric in PIXEL_METRICS.values()]
    assert np.isfinite(scores).all()
    assert scores[:3] == pytest.approx([100, 1, 100])


@pytest.mark.parametrize("key", PIXEL_METRICS)
def test_noncontiguous_arrays_score_like_copies(key):
    a, b = (image[::-1, 1:, ::-1] for image in create_image_pair(1))
    assert PIXEL_METRICS[key](a, b) == PIXEL_METRICS[key](a.copy(), b.copy())


@pytest.mark.parametrize("seed", range(4))
def test_masked_rows_score_like_a_crop(seed):
    a, b = (np.tile(image, (2, 1, 1)) for image in create_image_pair(seed))
    mask = np.indices(a.shape[:2])[0] >= 15
    for key in ("standard.psnr", "standard.ssim", "standard.sharpness", "paper.psnr"):
        assert PIXEL_METRICS[key](a, b, mask) == pytest.approx(PIXEL_METRICS[key](a[:15], b[:15]), abs=1e-4), key


@pytest.mark.parametrize("key", PIXEL_METRICS)
def test_masked_pixels_affect_no_metric(key):
    a, b = (np.tile(image, (3, 3, 1)) for image in create_image_pair(2))
    mask = np.zeros(a.shape[:2], bool)
    assert PIXEL_METRICS[key](a, b, mask) == pytest.approx(PIXEL_METRICS[key](a, b))
    mask[20:, 5:25] = mask[3, 3] = True
    edited_a, edited_b = np.where(mask[..., None], 255, a), np.where(mask[..., None], 0, b)
    assert PIXEL_METRICS[key](edited_a, edited_b, mask) == pytest.approx(PIXEL_METRICS[key](a, b, mask), abs=1e-5)
    assert np.isnan(PIXEL_METRICS[key](a, b, np.ones_like(mask)))
