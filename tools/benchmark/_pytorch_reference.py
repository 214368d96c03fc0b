"""X-Fork and X-Seq in PyTorch, with xview_tf's layers and losses. Prints the speed of one case as JSON.

This script runs in another environment, and imports nothing from xview_tf. "stock" is eager float32. "tuned" adds
torch.compile with frozen inference weights, the channels-last layout, fused Adam, and bfloat16 on a GPU
or on a CPU that has its instructions.
"""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

WIDTHS = (64, 128, 256, 512, 512, 512, 512, 512)
FIRST_DROPOUT_LEVEL = 6
LEAKY_RELU_SLOPE = 0.2
MAX_SHALLOW_DISCRIMINATOR_SIZE = 64
REAL_LABEL, FAKE_LABEL = 0.9, 0.0
PIXEL_WEIGHT = 100
SEQUENTIAL_GRADIENT = 0.1
WARMUP_CALL_COUNT = 2
CPU_BFLOAT16_CAPABILITIES = ("avx512_bf16", "amx_bf16", "bf16")
PNG_COMPRESSION_LEVEL = 1  # as in xview_tf


def build_down_block(inputs: int, outputs: int, normalize: bool, slope: float, stride: int = 2) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(inputs, outputs, 4, stride, 1, bias=False)]
    if normalize:
        layers.append(nn.BatchNorm2d(outputs))
    return nn.Sequential(*layers, nn.LeakyReLU(slope, inplace=True))


def build_up_block(inputs: int, outputs: int, has_dropout: bool) -> nn.Module:
    layers = [nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), nn.BatchNorm2d(outputs)]
    if has_dropout:
        layers.append(nn.Dropout(0.5))
    return nn.Sequential(*layers, nn.ReLU(inplace=True))


def build_trunk(size: int) -> nn.Module:
    """Return the encoder and all but the last two decoder blocks."""
    depth = min(len(WIDTHS), size.bit_length() - 1)
    channels = (3, *WIDTHS)  # by level
    blocks = []
    for level in range(1, depth + 1):
        normalize = level > 1 and size >> level > 1
        slope = LEAKY_RELU_SLOPE if level < depth else 0
        blocks.append(build_down_block(channels[level - 1], channels[level], normalize, slope))
    for level in range(depth, 2, -1):
        blocks.append(build_up_block(channels[level], channels[level - 1], level >= FIRST_DROPOUT_LEVEL))
    return nn.Sequential(*blocks)


def build_head() -> nn.Module:
    output_layer = nn.ConvTranspose2d(WIDTHS[0], 3, 4, 2, 1, bias=False)
    return nn.Sequential(build_up_block(WIDTHS[1], WIDTHS[0], has_dropout=False), output_layer, nn.Tanh())


def build_discriminator(size: int) -> nn.Module:
    """Return a PatchGAN on a condition and an image."""
    widths = (6, *WIDTHS[: 4 if size > MAX_SHALLOW_DISCRIMINATOR_SIZE else 2])
    blocks = [
        build_down_block(widths[index], widths[index + 1], index > 0, LEAKY_RELU_SLOPE, stride)
        for index, stride in enumerate((2, 2, 2, 1)[: len(widths) - 1])
    ]
    return nn.Sequential(*blocks, nn.Conv2d(widths[-1], 1, 4, 1, 1, bias=False))


class ForkGenerator(nn.Module):
    discriminator_count = 1

    def __init__(self, size: int) -> None:
        super().__init__()
        self.trunk, self.image_head, self.segmentation_head = build_trunk(size), build_head(), build_head()

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(source)
        return self.image_head(features), self.segmentation_head(features)


class SequentialGenerator(nn.Module):
    discriminator_count = 2

    def __init__(self, size: int) -> None:
        super().__init__()
        self.image_network = nn.Sequential(build_trunk(size), build_head())
        self.segmentation_network = nn.Sequential(build_trunk(size), build_head())

    def forward(self, source: Tensor) -> tuple[Tensor, Tensor]:
        image = self.image_network(source)
        second_input = torch.lerp(image.detach(), image, SEQUENTIAL_GRADIENT) if self.training else image
        return image, self.segmentation_network(second_input)


GENERATORS: dict[str, type[nn.Module]] = {"x_fork": ForkGenerator, "x_seq": SequentialGenerator}


def compute_adversarial_loss(discriminator: nn.Module, condition: Tensor, image: Tensor, label: float) -> Tensor:
    logits = discriminator(torch.cat([condition, image], 1))
    return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))


def create_autocast(device: torch.device, is_tuned: bool) -> torch.autocast:
    has_bfloat16 = device.type == "cuda" or any(map(torch.cpu.get_capabilities().get, CPU_BFLOAT16_CAPABILITIES))
    return torch.autocast(device.type, torch.bfloat16, enabled=is_tuned and has_bfloat16)


def create_train_step(
    generator: nn.Module, discriminators: list[nn.Module], batch: list[Tensor], is_tuned: bool
) -> Callable[[], float]:
    """Return a function that updates the discriminators, and then the generator, from one forward pass."""
    source, *targets = batch
    generator_variables = list(generator.parameters())
    discriminator_variables = [variable for model in discriminators for variable in model.parameters()]
    generator_optimizer, discriminator_optimizer = (
        torch.optim.Adam(variables, 2e-4, (0.5, 0.999), fused=is_tuned or None)
        for variables in (generator_variables, discriminator_variables)
    )

    def run_train_step() -> float:
        with create_autocast(source.device, is_tuned):
            outputs = generator(source)
            conditions = source, outputs[0].detach()
            inputs = list(zip(discriminators, conditions, targets, outputs, strict=False))
            for variable in discriminator_variables:
                variable.requires_grad_(True)
            discriminator_loss: Tensor = sum(
                compute_adversarial_loss(model, condition, real, REAL_LABEL)
                + compute_adversarial_loss(model, condition, generated.detach(), FAKE_LABEL)
                for model, condition, real, generated in inputs
            )
        discriminator_optimizer.zero_grad()
        discriminator_loss.backward()
        discriminator_optimizer.step()

        for variable in discriminator_variables:
            variable.requires_grad_(False)
        with create_autocast(source.device, is_tuned):
            errors = [functional.l1_loss(output, target) for output, target in zip(outputs, targets, strict=True)]
            loss: Tensor = PIXEL_WEIGHT * sum(errors)
            for model, condition, _, generated in inputs:
                loss = loss + compute_adversarial_loss(model, condition, generated, REAL_LABEL)
        generator_optimizer.zero_grad()
        loss.backward()
        generator_optimizer.step()
        return loss.item()

    return run_train_step


def create_predict_function(generator: nn.Module, is_tuned: bool) -> Callable[[Tensor], list[Tensor]]:
    """Return a function from a batch in host memory to both outputs in host memory."""
    device = next(generator.parameters()).device

    def predict_batch(source: Tensor) -> list[Tensor]:
        with torch.no_grad(), create_autocast(device, is_tuned):
            return [output.cpu() for output in generator(source.to(device))]

    return predict_batch


def predict_directory(
    predict_batch: Callable[[Tensor], list[Tensor]],
    paths: list[Path],
    size: int,
    batch_size: int,
    memory_format: torch.memory_format,
) -> None:
    """Write both outputs for each of `paths` as PNGs. Threads read and write while a batch is computed."""

    def read_image(path: Path) -> np.ndarray:
        return np.asarray(Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR))

    def write_image(pixels: np.ndarray, path: Path) -> None:
        Image.fromarray(pixels).save(path, compress_level=PNG_COMPRESSION_LEVEL)

    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images, writes = pool.map(read_image, paths), []
        while batch := list(islice(images, batch_size)):
            source = torch.from_numpy(np.stack(batch)).permute(0, 3, 1, 2) / 127.5 - 1
            for output in predict_batch(source.contiguous(memory_format=memory_format)):
                for pixels in (output.float() * 127.5 + 128).byte().permute(0, 2, 3, 1).numpy():
                    writes.append(pool.submit(write_image, pixels, Path(directory) / f"{len(writes)}.png"))
        for write in writes:
            write.result()


def measure_case(
    method: str, job: str, mode: str, size: int, batch_size: int, seconds: float, tile_directory: Path
) -> dict[str, object]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    is_tuned = mode == "tuned"
    memory_format = torch.channels_last if is_tuned else torch.contiguous_format
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    generator = GENERATORS[method](size).train(job == "train")
    discriminators = [build_discriminator(size) for _ in range(generator.discriminator_count)]
    for model in (generator, *discriminators):
        model.to(device, memory_format=memory_format)
        if is_tuned:
            model.compile(dynamic=False, options={"freezing": job == "predict"})
    parameter_count = sum(variable.numel() for variable in generator.parameters())
    images = torch.rand(3, batch_size, 3, size, size, device=device) * 2 - 1
    batch = [tensor.contiguous(memory_format=memory_format) for tensor in images]
    predict_batch, paths = create_predict_function(generator, is_tuned), sorted(tile_directory.iterdir())
    run_step: Callable[[], object] = (
        create_train_step(generator, discriminators, batch, is_tuned)
        if job == "train"
        else partial(predict_batch, batch[0].cpu())
    )
    image_count = batch_size
    if job == "directory":
        run_step = partial(predict_directory, predict_batch, paths, size, batch_size, memory_format)
        image_count = len(paths)
    for _ in range(WARMUP_CALL_COUNT):
        run_step()
    durations: list[float] = []
    while not durations or sum(durations) < seconds:
        start_time = time.perf_counter()
        run_step()
        durations.append(time.perf_counter() - start_time)
    images_per_second = image_count / statistics.median(durations)
    return {"images_per_second": images_per_second, "parameter_count": parameter_count, "version": torch.__version__}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=GENERATORS, required=True)
    parser.add_argument("--job", choices=("train", "predict", "directory"), required=True)
    parser.add_argument("--mode", choices=("stock", "tuned"), required=True)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--batch_size", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--tile_directory", type=Path, required=True)
    print(json.dumps(measure_case(**vars(parser.parse_args()))))
