"""Runs an evaluation: loads the pairs and the rows, scores them, and writes the files."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xview_tf.data.pairs import Pair
from xview_tf.errors import ConfigurationError
from xview_tf.evaluation import candidates, reports, results, tables
from xview_tf.evaluation.candidates import GRAY_ROW, MEAN_ROW, REAL_ROW
from xview_tf.evaluation.columns import SEGMENTATION_COLUMNS
from xview_tf.evaluation.evaluation_set import EvaluationSet, SourceFormat
from xview_tf.evaluation.figure import render_figure
from xview_tf.evaluation.gallery import Gallery
from xview_tf.evaluation.image_sets import Images, create_image_set
from xview_tf.evaluation.masking import describe_mask, find_target_mask
from xview_tf.evaluation.metric_networks import MISSING_CLASSIFIER_NOTE, MetricNetworks, parse_weights_paths
from xview_tf.evaluation.nearest_neighbors import find_nearest_neighbors
from xview_tf.evaluation.options import Options
from xview_tf.evaluation.pair_selection import create_dataset_set
from xview_tf.evaluation.prepared import PreparedWriter, compute_pairs_digest
from xview_tf.evaluation.provenance import Provenance
from xview_tf.evaluation.published import select_published_results
from xview_tf.evaluation.results import EvaluationResult
from xview_tf.evaluation.scoring import Scorer
from xview_tf.inference.loading import find_model, load_model
from xview_tf.metrics.feature import GALLERY_SIZE
from xview_tf.utils import runtime
from xview_tf.utils.text import format_count

logger = logging.getLogger(__name__)

_MIN_RELIABLE_LOCATION_COUNT = 30
_GRAY_IMAGE = np.full((1, 1, 3), 128, np.uint8)


def run_evaluation(
    options: Options, caveats: Sequence[str], real_images: Images | None, generated_images: Mapping[str, Images]
) -> EvaluationResult:
    """Implement `xview_tf.evaluate.evaluate`."""
    real = options.real or real_images
    has_generated = bool(options.generated or generated_images)
    options.validate_inputs(real is not None, has_generated)
    weights_paths = parse_weights_paths(options)
    with reports.open_ledger(options.output) as ledger:
        if options.model or has_generated:
            reports.validate_output(ledger)
        evaluation = _Evaluation(options, real, generated_images)
        prepared_writer = PreparedWriter(ledger, evaluation.evaluation_set, options.split)
        if options.write_prepared:
            prepared_writer.write_pairs(evaluation.pairs)
            logger.info(
                "Wrote %s to %s", format_count(len(evaluation.pairs), "prepared pair"), prepared_writer.directory
            )
        record: dict[str, Any] = {}
        if evaluation.methods:
            record, contents = evaluation.score(weights_paths, caveats)
            reports.write_files(ledger, contents)
        if real is None and not options.write_prepared:
            prepared_writer.remove_stale_files()
    return EvaluationResult(record, options.output)


class _Evaluation:
    """The real pairs and the methods to score. The constructor validates them."""

    def __init__(self, options: Options, real: Path | Images | None, generated_images: Mapping[str, Images]) -> None:
        self.options = options
        named_paths = candidates.parse_named_paths([*options.model, *options.generated], list(generated_images))
        model_paths = dict(named_paths[: len(options.model)])
        directories = dict(named_paths[len(options.model) :])
        if real is None:
            runtime.initialize_tensorflow()
        models = {name: load_model(path) for name, path in model_paths.items()}
        self.provenances = {name: Provenance.load(find_model(model_paths[name]), models[name].card) for name in models}
        evaluation_set = (
            create_dataset_set(options, self.provenances) if real is None else create_image_set(real, options)
        )
        self.evaluation_set = evaluation_set
        self.pairs = _sample_pairs(evaluation_set.pairs, options.max_pairs, options.seed)
        self.training_pairs = _sample_pairs(evaluation_set.training_pairs, options.max_training_pairs, options.seed)
        self.figure_indices = self._select_figure_indices()
        may_resize = options.image_size is not None or options.protocol == "sat2density"
        self.methods = [
            candidates.create_model_candidate(name, model, evaluation_set) for name, model in models.items()
        ]
        for name, path in directories.items():
            self.methods.append(
                candidates.create_directory_candidate(name, path, evaluation_set, self.pairs, may_resize)
            )
        for name, images in generated_images.items():
            self.methods.append(candidates.create_array_candidate(name, images, evaluation_set, may_resize))
        self.has_segmentation = any(method.has_segmentation for method in self.methods)
        for column in options.columns:
            if column in SEGMENTATION_COLUMNS and not self.has_segmentation:
                raise ConfigurationError(f"--columns has {column}, but no row's segmentations are scored. Remove it.")

    def score(
        self, weights_paths: Mapping[str, Path], caveats: Sequence[str]
    ) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the record of metrics.json, and the content of each report file by name."""
        options, evaluation_set = self.options, self.evaluation_set
        mask = find_target_mask(options, evaluation_set)
        if mask is not None:
            evaluation_set.notes.append(describe_mask(mask))
            caveats = [*caveats, "The published scores include the vehicle and the nadir."]
        networks = self._load_networks(weights_paths)
        published = select_published_results(options, evaluation_set, len(self.pairs), networks, caveats)
        options.output.mkdir(parents=True, exist_ok=True)
        with Scorer(evaluation_set, self.pairs, networks, options.output, mask) as scorer:
            baselines = [candidates.create_constant_baseline(GRAY_ROW, _GRAY_IMAGE, evaluation_set)]
            if self.training_pairs:
                mean_image, training_thumbnails = scorer.summarize_training_pairs(self.training_pairs)
                baselines.append(candidates.create_constant_baseline(MEAN_ROW, mean_image, evaluation_set))
            if len(self.pairs) > 1:
                baselines.append(candidates.create_unrelated_baseline(evaluation_set, self.has_segmentation))
            scorer.score_candidates(self.methods + baselines)
            rows = results.compute_row_scores(scorer, self.methods + baselines, options.seed)
            neighbors = {
                name: find_nearest_neighbors(np.array(scorer.thumbnails[name]), training_thumbnails)
                for name in [*(method.name for method in self.methods), REAL_ROW]
                if len(self.training_pairs) > 1
            }
            gallery_context = Gallery(scorer, self.methods, baselines).build_context(
                rows, neighbors, self.training_pairs
            )
            figure_contents = self._render_figure(scorer)
        record = {
            **results.serialize_rows(rows),
            **self._describe_setup(networks),
            "masked_fraction": 0.0 if mask is None else float(mask.mean()),
            "memorising": results.serialize_neighbors(neighbors, self.pairs, self.training_pairs),
            "published": published,
        }
        record["columns"] = options.columns or tables.select_default_columns(record, options.metric_names)
        record = reports.normalize_record(record)
        return record, reports.render_report_files(record, rows, self.pairs, gallery_context) | figure_contents

    def _load_networks(self, weights_paths: Mapping[str, Path]) -> MetricNetworks:
        networks = MetricNetworks()
        if self.options.metric_names or self.options.has_classifier:
            runtime.initialize_tensorflow()
            from xview_tf.evaluation import network_loading  # deferred: it imports TensorFlow

            image_side = min(self.evaluation_set.read_sample(self.pairs[0]).target.shape[:2])
            network_loading.add_standard_metrics(networks, self.options.metric_names, weights_paths, image_side)
            if self.options.has_classifier:
                network_loading.add_classifier(networks, self.options.classifier)
        if not self.options.has_classifier:
            networks.notes.append(f"{MISSING_CLASSIFIER_NOTE} --classifier=none was passed.")
        return networks

    def _select_figure_indices(self) -> list[int]:
        indices = {pair.name: index for index, pair in enumerate(self.pairs)}
        for name in self.options.figure_pairs:
            if name not in indices:
                raise ConfigurationError(
                    f"--figure_pairs={name} is not scored. The pairs have names like {min(indices)}."
                )
        seeded_indices = list(range(len(self.pairs)))[: self.options.figure_rows]  # the pairs are in seeded order
        return [indices[name] for name in self.options.figure_pairs] or seeded_indices

    def _render_figure(self, scorer: Scorer) -> dict[str, bytes]:
        if not self.figure_indices:
            return {}
        batch = scorer.read_batch(self.figure_indices, with_labels=False, with_sources=True)
        source_format = self.evaluation_set.source_format
        sources = [source_format.apply(sample.source) for sample in batch.samples if sample.source is not None]
        columns = [("Input", sources)] if sources else []
        columns += [(method.name, [output.image for output in method.generate(batch)]) for method in self.methods]
        columns.append(("Ground truth", [sample.target for sample in batch.samples]))
        return {f"figure.{file_format}": content for file_format, content in render_figure(columns).items()}

    def _describe_setup(self, networks: MetricNetworks) -> dict[str, Any]:
        options, evaluation_set = self.options, self.evaluation_set
        card = evaluation_set.reference_card
        notes = [*evaluation_set.notes, *networks.notes, *self._list_sampling_notes()]
        return {
            "data": evaluation_set.description,
            "split": options.split if card else None,
            "protocol": options.protocol,
            "pairs": len(self.pairs),
            "places": _count_locations(self.pairs),
            "pairs_digest": compute_pairs_digest(self.pairs),
            "image_size": evaluation_set.image_size,
            "direction": card.direction if card else options.direction,
            "target_crop": card.get_crop(card.target_view) if card else None,
            "inputs": self._describe_inputs(),
            "seed": options.seed,
            "classifier": networks.classifier,
            "metric_weights": networks.weights,
            "missing_metrics": networks.missing_metrics,
            "gallery_size": min(GALLERY_SIZE, len(self.pairs)),
            "figure_pairs": [self.pairs[index].name for index in self.figure_indices],
            "leak": _count_leak(self.pairs, evaluation_set),
            "notes": notes,
        }

    def _describe_inputs(self) -> dict[str, str]:
        """Return, by row name, what each model reads and what `--write_prepared` supplies to the other methods."""
        if self.evaluation_set.reference_card is None:
            return {}
        inputs = {}
        for method in self.methods:
            if model := self.provenances.get(method.name):
                pose = " and the camera's pose" if model.card.geometry else ""
                inputs[method.name] = SourceFormat.from_card(model.card).describe() + pose
            else:
                prepared = self.evaluation_set.source_format.describe()
                inputs[method.name] = f"not recorded; --write_prepared supplies {prepared} and the camera's pose"
        return inputs

    def _list_sampling_notes(self) -> list[str]:
        notes = []
        location_count = _count_locations(self.pairs)
        if location_count == 1:
            notes.append("All pairs show one location, so there are no intervals and no image is unrelated.")
        elif location_count < _MIN_RELIABLE_LOCATION_COUNT:
            notes.append(f"With only {location_count} locations, the intervals are too narrow to rely on.")
        available_count = len(self.evaluation_set.pairs)
        if len(self.pairs) < available_count:
            notes.append(f"--max_pairs scores {len(self.pairs):,} of {available_count:,} pairs.")
        training_count = len(self.evaluation_set.training_pairs)
        if not training_count:
            fix = "" if self.evaluation_set.reference_card else " Pass them as --training_images."
            notes.append(f"Without training images there is no mean image or memorization check.{fix}")
        elif len(self.training_pairs) < training_count:
            notes.append(
                f"The mean image and the memorization check use {len(self.training_pairs):,} of {training_count:,} "
                "training pairs."
            )
        return notes


def _sample_pairs(pairs: Sequence[Pair], max_count: int | None, seed: int) -> list[Pair]:
    return [pairs[index] for index in np.random.default_rng(seed).permutation(len(pairs))[:max_count]]


def _count_locations(pairs: Iterable[Pair]) -> int:
    return len({pair.location_id for pair in pairs})


def _count_leak(pairs: Sequence[Pair], evaluation_set: EvaluationSet) -> dict[str, int] | None:
    if evaluation_set.leaked_pairs is None:
        return None
    scored_ids = set(map(id, pairs))
    leaked_pairs = [pair for pair in evaluation_set.leaked_pairs if id(pair) in scored_ids]
    return {"pairs": len(leaked_pairs), "places": _count_locations(leaked_pairs)}
