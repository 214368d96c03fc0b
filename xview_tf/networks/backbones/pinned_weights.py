"""The published weights of the standard metrics, pinned by SHA-256."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from xview_tf.networks.backbones.downloads import download_hub_file, download_url, download_wheel_member, verify_sha256
from xview_tf.networks.backbones.weights import Weights, read_weights
from xview_tf.utils.digests import compute_sha256


@dataclass(frozen=True)
class PinnedWeights:
    download: Callable[[], Path]
    sha256_prefixes: tuple[str, ...]  # of the downloaded file, then of other published files with the same arrays
    key_prefix: str = ""  # selects the arrays that the metric uses

    def load(self, path: Path | None = None) -> Weights:
        """Read `path`, whatever its hash, or else the published file.

        Raises:
            UnavailableError: The published file cannot be downloaded, or its cached copy has another hash.
        """
        if path is None:
            path = self.download()
            verify_sha256(compute_sha256(path), self.sha256_prefixes[0], f"The cached {path.name}")
        return read_weights(path, self.key_prefix)

    def is_published(self, weights: Weights) -> bool:
        return weights.sha256.startswith(self.sha256_prefixes)


def pin_url(url: str, key_prefix: str = "") -> PinnedWeights:
    """Pin a file named NAME-HASH.pth, where HASH is the start of its SHA-256 (the torch.hub convention)."""
    sha256_prefix = Path(url).stem.rpartition("-")[2]
    return PinnedWeights(partial(download_url, url, sha256_prefix), (sha256_prefix,), key_prefix)


def _pin_lpips_layers(backbone: str, sha256: str) -> PinnedWeights:
    member = f"lpips/weights/v0.1/{backbone}.pth"
    return PinnedWeights(partial(download_wheel_member, "lpips==0.1.4", member, sha256), (sha256,))


PINNED_WEIGHTS = {
    "inception": pin_url(
        "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth"
    ),
    "alexnet": pin_url("https://download.pytorch.org/models/alexnet-owt-7be5be79.pth", "features."),
    "squeezenet": pin_url("https://download.pytorch.org/models/squeezenet1_1-b8a52dc0.pth", "features."),
    "vgg16": PinnedWeights(
        partial(download_hub_file, "timm/vgg16.tv_in1k", "model.safetensors"),
        # The second is torchvision's vgg16-397923af.pth.
        ("57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8", "397923af"),
        "features.",
    ),
    "dinov2": PinnedWeights(
        partial(download_hub_file, "facebook/dinov2-small", "model.safetensors"),
        ("ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",),
    ),
    "lpips_alex": _pin_lpips_layers("alex", "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0"),
    "lpips_squeeze": _pin_lpips_layers("squeeze", "4a5350f23600cb79923ce65bb07cbf57dca461329894153e05a1346bd531cf76"),
    "lpips_vgg": _pin_lpips_layers("vgg", "a78928a0af1e5f0fcb1f3b9e8f8c3a2a5a3de244d830ad5c1feddc79b8432868"),
}
