"""The record of the pairs that a model, and each model that it was initialized from, was trained or validated on.

It holds digests of pixels and of panorama IDs. It holds no name, path or position, hashed or otherwise: those have
too few possible values for a hash to hide them.
"""

import io
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np

from xview_tf.data.identity import IDENTITY_TYPE, NO_SIGNATURE, SIGNATURE_BYTES, PairIdentity
from xview_tf.data.pairs import Pair, PairDataset
from xview_tf.data.shared_ground import find_overlaps_across_datasets, find_shared_ground, remove_shared_ground
from xview_tf.data.stored_split import replace_splits
from xview_tf.errors import StoredModelError

FILE_NAME = "trained_pairs.npz"
_MAX_SIGNATURE_DISTANCE = 12  # bits of 128; unrelated tiles differ in about 64
_SIGNATURE_CHUNK_BYTES = 2  # signatures are compared only if they have an equal chunk


class Exposure(IntEnum):
    """How much of a pair a model has seen. Only UNSEEN is falsy."""

    UNSEEN = 0
    SAME_GROUND = 1  # an equal or resampled tile, an equal photo, the same panorama or location, or an overlap
    SAME_PAIR = 2  # both the tile and the photo


@dataclass(frozen=True)
class TrainedPairs:
    """The identities of the pairs that updated a model's weights (`train`) or selected them (`validation`).

    An identity with a tile and no photo marks a tile that only overlaps a seen one.
    """

    train: frozenset[PairIdentity] = field(default=frozenset(), repr=False)
    validation: frozenset[PairIdentity] = field(default=frozenset(), repr=False)

    @classmethod
    def from_pairs(cls, train: Iterable[Pair], validation: Iterable[Pair] = ()) -> Self:
        return cls(
            frozenset(pair.compute_identity() for pair in train),
            frozenset(pair.compute_identity() for pair in validation),
        )

    def __or__(self, other: TrainedPairs) -> TrainedPairs:
        return TrainedPairs(self.train | other.train, self.validation | other.validation)

    def to_bytes(self) -> bytes:
        """Return the record as an NPZ file of at most 40 bytes a pair."""
        file = io.BytesIO()
        train, validation = (
            np.array(sorted(identities), IDENTITY_TYPE) for identities in (self.train, self.validation)
        )
        np.savez_compressed(file, train=train, validation=validation)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, origin: str) -> Self:
        """Invert `to_bytes`. Raises StoredModelError, naming `origin`, if `data` is damaged."""
        try:
            with np.load(io.BytesIO(data)) as arrays:
                tables = [arrays[split].tolist() for split in ("train", "validation")]
            return cls(*(frozenset(PairIdentity(*row) for row in rows) for rows in tables))
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise StoredModelError(
                f"The list of trained pairs in {origin} is damaged ({error}). Restore it."
            ) from error

    def find_exposures(
        self, pairs: Sequence[Pair], dataset: PairDataset | None = None, include_validation: bool = True
    ) -> list[Exposure]:
        """Return what the model has seen of each of `pairs`.

        Args:
            pairs: Pairs of any data set.
            dataset: The data set that holds `pairs`. With it, a pair also counts as SAME_GROUND if it shares a location
                with, or overlaps, one of the data set's pairs that the model has seen.
            include_validation: Whether pairs that only selected the weights count as seen.
        """
        seen = self.train | self.validation if include_validation else self.train
        seen_pairs = {(identity.tile, identity.photo) for identity in seen}
        overlapping = {identity for identity in seen if not identity.photo}
        index = _IdentityIndex(seen - overlapping)
        references = (
            [pair for pair in dataset.list_pairs() if index.has_image(pair.compute_identity())] if dataset else []
        )
        exposures = []
        for pair, is_shared in zip(pairs, find_shared_ground(pairs, references), strict=True):
            identity = pair.compute_identity()
            is_overlapping = PairIdentity(identity.tile, 0) in overlapping
            if (identity.tile, identity.photo) in seen_pairs:
                exposures.append(Exposure.SAME_PAIR)
            elif is_shared or is_overlapping or index.has_image(identity) or identity.panorama in index.panoramas:
                exposures.append(Exposure.SAME_GROUND)
            else:
                exposures.append(Exposure.UNSEEN)
        return exposures

    def mark_overlaps(self, pairs: Sequence[Pair], dataset: PairDataset, training_dataset: PairDataset) -> TrainedPairs:
        """Return the record with a mark for each of `pairs` that overlaps a seen pair that `dataset` does not have.

        Args:
            pairs: Pairs of `dataset`.
            training_dataset: The data that the model was trained on. The digests alone cannot show an overlap.
        """
        absent = (self.train | self.validation) - {pair.compute_identity() for pair in dataset.list_pairs()}
        others = [pair for pair in training_dataset.list_pairs() if pair.compute_identity() in absent]
        tiles = find_overlaps_across_datasets(pairs, others)
        return self | TrainedPairs(frozenset(PairIdentity(tile, 0) for tile in tiles))

    def remove_from_held_out(self, dataset: PairDataset) -> PairDataset:
        """Return `dataset` for a run that starts from this model: its seeded splits keep only unseen pairs.

        The pairs that leave them train, unless they show a remaining held-out pair's ground. The data's own split is
        not changed.
        """
        held_out = {"validation": dataset.validation, "test": dataset.test}
        released: list[Pair] = []
        for split in dataset.seeded_splits:
            pairs = held_out[split]
            exposures = self.find_exposures(pairs, dataset, include_validation=split == "test")
            released += [pair for pair, exposure in zip(pairs, exposures, strict=True) if exposure]
            held_out[split] = [pair for pair, exposure in zip(pairs, exposures, strict=True) if not exposure]
        validation, test = held_out.values()
        train = [*dataset.train, *remove_shared_ground(released, [*validation, *test])]
        return replace_splits(dataset, train, validation, test, "Pairs that --init_from has seen are not held out")


class _IdentityIndex:
    """Hash tables of identities, for look-ups in about constant time."""

    def __init__(self, identities: frozenset[PairIdentity]) -> None:
        self.tiles = {identity.tile for identity in identities} - {0}
        self.photos = {identity.photo for identity in identities} - {0}
        self.panoramas = {identity.panorama for identity in identities} - {0}
        self.signatures: dict[tuple[int, bytes], list[int]] = defaultdict(list)
        for signature in {identity.tile_signature for identity in identities} - {NO_SIGNATURE}:
            for chunk in _split_signature(signature):
                self.signatures[chunk].append(int.from_bytes(signature))

    def has_image(self, identity: PairIdentity) -> bool:
        """Return whether the index has the photo or the tile of `identity`, or a resized or recompressed tile."""
        if identity.tile in self.tiles or identity.photo in self.photos:
            return True
        bits = int.from_bytes(identity.tile_signature)
        return any(
            (bits ^ other).bit_count() <= _MAX_SIGNATURE_DISTANCE
            for chunk in _split_signature(identity.tile_signature)
            for other in self.signatures.get(chunk, ())
        )


def _split_signature(signature: bytes) -> list[tuple[int, bytes]]:
    starts = range(0, SIGNATURE_BYTES, _SIGNATURE_CHUNK_BYTES)
    return [(start, signature[start : start + _SIGNATURE_CHUNK_BYTES]) for start in starts]
