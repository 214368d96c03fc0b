"""Scores DIRECTORY/generated against DIRECTORY/real with the metrics' reference packages, and prints JSON.

This script runs in another environment, and imports nothing from xview_tf. With --write_weights, it only writes the
seeded weights of Inception, AlexNet and SqueezeNet to DIRECTORY, in their publishers' file formats.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.linalg
import torch
from PIL import Image
from torchvision import models, transforms
from torchvision.transforms import functional

BATCH_SIZE = 8
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IMAGE_SETS = ("generated", "real")
LPIPS_WEIGHTS = {"alex": "alexnet.pth", "squeeze": "squeezenet.pth"}
DINOV2_SIZE = (224, 224)
IMAGENET_MEAN, IMAGENET_STDDEV = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def write_seeded_weights(directory: Path) -> None:
    from pytorch_fid import inception

    torch.manual_seed(0)
    with (
        mock.patch.object(inception, "load_state_dict_from_url"),
        mock.patch.object(models.Inception3, "load_state_dict"),
    ):
        network = inception.fid_inception_v3()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.9, 1.1)
            module.bias.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.8, 1.2)
    torch.save(network.state_dict(), directory / "inception.pth", _use_new_zipfile_serialization=False)
    torch.save(models.alexnet().state_dict(), directory / "alexnet.pth")
    torch.save(models.squeezenet1_1().state_dict(), directory / "squeezenet.pth")


def iterate_batches(directory: Path, transform: Callable = functional.to_tensor) -> Iterator[torch.Tensor]:
    paths = sorted(directory.iterdir())
    for start in range(0, len(paths), BATCH_SIZE):
        yield torch.stack([transform(Image.open(path)) for path in paths[start : start + BATCH_SIZE]]).to(DEVICE)


def average_pair_scores(directory: Path, score: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> float:
    batches = (iterate_batches(directory / name) for name in IMAGE_SETS)
    return torch.cat([scores.flatten() for scores in map(score, *batches, strict=True)]).mean().item()


def compute_frechet_distance(generated: np.ndarray, real: np.ndarray) -> float:
    from cleanfid import fid

    compute_root = scipy.linalg.sqrtm
    # clean-fid passes `disp`, which SciPy has removed.
    with mock.patch.object(scipy.linalg, "sqrtm", lambda matrix, disp: (compute_root(matrix), 0)):
        return fid.fid_from_feats(generated, real)


def extract_inception_features(directory: Path) -> list[np.ndarray]:
    """Use clean-fid's loader and resizing with pytorch-fid's network, since clean-fid's own is a TorchScript file."""
    from cleanfid import fid
    from pytorch_fid import inception

    weights = torch.load(directory / "inception.pth", weights_only=False)  # written above, in PyTorch's old format
    with mock.patch.object(inception, "load_state_dict_from_url", return_value=weights):
        network = inception.InceptionV3(resize_input=False, normalize_input=False).eval().to(DEVICE)

    def extract_batch(images: torch.Tensor) -> torch.Tensor:
        return network((images - 128) / 128)[0].flatten(1)

    options = {"num_workers": 0, "batch_size": BATCH_SIZE, "device": DEVICE, "verbose": False}
    features = (fid.get_folder_features(str(directory / name), extract_batch, **options) for name in IMAGE_SETS)
    return [x.astype(np.float64) for x in features]  # In float32, rounding changes a small KID by over 0.1%.


def extract_dinov2_features(directory: Path) -> list[np.ndarray]:
    import transformers

    network = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval().to(DEVICE)
    resize = transforms.Resize(DINOV2_SIZE, transforms.InterpolationMode.BICUBIC)
    transform = transforms.Compose(
        [resize, transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STDDEV)]
    )
    return [
        torch.cat([network(batch).pooler_output for batch in iterate_batches(directory / name, transform)])
        .cpu()
        .numpy()
        for name in IMAGE_SETS
    ]


def compute_lpips(directory: Path, backbone: str) -> float:
    import huggingface_hub
    import lpips
    import safetensors.torch

    # The package's own linear weights are in PyTorch's old format.
    with mock.patch.object(torch, "load", partial(torch.load, weights_only=False)):
        model = lpips.LPIPS(net=backbone, pnet_rand=True, verbose=False)
    if backbone in LPIPS_WEIGHTS:
        state = torch.load(directory / LPIPS_WEIGHTS[backbone])
    else:
        state = safetensors.torch.load_file(huggingface_hub.hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
    model.net.load_state_dict({key: state[f"features.{key.partition('.')[2]}"] for key in model.net.state_dict()})
    model.to(DEVICE)
    return average_pair_scores(directory, lambda generated, real: model(generated, real, normalize=True))


def compute_scores(directory: Path, metrics: list[str]) -> dict[str, float]:
    from cleanfid import fid
    from pytorch_msssim import ssim

    scores = {
        "ssim": average_pair_scores(directory, lambda *pair: ssim(*pair, data_range=1.0, size_average=False)),
        "psnr": average_pair_scores(directory, lambda a, b: -10 * (a - b).square().mean((1, 2, 3)).log10()),
    }
    if {"fid", "kid"} & set(metrics):
        features = extract_inception_features(directory)  # once, where clean-fid's own functions would do it twice
        distances = {"fid": compute_frechet_distance, "kid": fid.kernel_distance}
        scores |= {name: compute_distance(*features) for name, compute_distance in distances.items() if name in metrics}
    if "fd_dinov2" in metrics:
        scores["fd_dinov2"] = compute_frechet_distance(*extract_dinov2_features(directory))
    for metric in metrics:
        if metric.startswith("lpips_"):
            scores[metric] = compute_lpips(directory, metric.removeprefix("lpips_"))
    return {name: float(value) for name, value in scores.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("metrics", nargs="*")
    parser.add_argument("--write_weights", action="store_true")
    arguments = parser.parse_args()
    with torch.no_grad():
        if arguments.write_weights:
            write_seeded_weights(arguments.directory)
        else:
            print(json.dumps(compute_scores(arguments.directory, arguments.metrics)))
