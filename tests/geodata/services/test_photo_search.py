import json

import numpy as np
import pytest
import shapely

from tests.geodata.fake_services import MAPILLARY_TOKEN, FakePhoto, FakeServices, Reply
from tests.geodata.samples import compute_position
from xview_tf.geodata.services.http_client import HttpClient, RequestError
from xview_tf.geodata.services.photo_search import find_photos, thin_sequences
from xview_tf.geodata.services.photo_services import Mapillary, Panoramax
from xview_tf.geodata.wgs84 import Position

AREA = shapely.box(24.501, 60.001, 24.506, 60.006)  # within one search box
CENTER = Position(60.003, 24.503, 90)


@pytest.fixture
def services():
    with FakeServices() as running_services:
        yield running_services


@pytest.fixture
def search(services, tmp_path, monkeypatch):
    monkeypatch.setenv("MAPILLARY_TOKEN", MAPILLARY_TOKEN)

    def search_area(area=AREA, service_class=Panoramax, result_limit=10):
        monkeypatch.setattr(service_class, "result_limit", result_limit)
        with HttpClient(timeout=60, retries=0, requests_per_second=10_000) as client:
            service = service_class(client, services.url + ("/api" if service_class is Panoramax else "/graph"))
            return find_photos(service, area, tmp_path)

    return search_area


@pytest.mark.parametrize("service_class", [Panoramax, Mapillary])
def test_full_boxes_are_split_until_every_panorama_is_found(services, search, service_class):
    points = np.random.default_rng(0).normal((60, 24.5), 0.004, (80, 2)).tolist()
    services.photos += [
        FakePhoto(str(index), Position(*point, 90), is_panorama=index % 4 > 0) for index, point in enumerate(points)
    ]
    expected_ids = [
        photo.id
        for photo in services.photos
        if photo.is_panorama and abs(photo.position.latitude - 60) < 0.01 and photo.position.longitude > 24.497
    ]
    photos = search(shapely.box(24.497, 59.99, 24.52, 60.01), service_class)
    assert sorted(photo.id for photo in photos) == sorted(expected_ids)


def test_splitting_stops_at_coincident_photos(services, search, caplog):
    services.photos += [FakePhoto(str(index), CENTER) for index in range(12)]
    assert len(search()) == 10
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_failed_query_is_split_and_cached(services, search):
    services.photos.append(FakePhoto("1", CENTER))
    services.inject_fault("search", Reply(504), count=1)
    assert len(search()) == len(search()) == 1
    assert len(services.requests) == 5


@pytest.mark.parametrize(
    "reply", [Reply(500), Reply(200, b"<html>"), Reply(200, b"[]"), Reply(200, b'{"features": 1}')]
)
def test_broken_service_fails_after_few_requests(services, search, reply):
    services.inject_fault("search", reply)
    with pytest.raises(RequestError):
        search()
    assert len(services.requests) == 3


def test_malformed_items_are_skipped(services, search, caplog):
    item = services.create_panoramax_item(FakePhoto("valid", CENTER))
    changes = [{"id": "../name"}, {"id": 5}, {"geometry": None}, {"assets": {"sd": {"href": "photo.jpg"}}}]
    items = [item, None, *({**item, "id": "other", **change} for change in changes)]
    services.inject_fault("search", Reply(200, json.dumps({"features": items}).encode()))
    assert [photo.id for photo in search()] == ["valid"]
    assert "5 search results" in caplog.text


def test_panoramax_crop_gives_span_and_horizon(services, search):
    services.photos.append(FakePhoto("1", CENTER, crop=(180, 30, 60, 70)))
    (photo,) = search()
    assert (photo.heading, photo.horizontal_field_of_view, photo.field_of_view, photo.horizon) == (150, 120, 80, 0.75)


def test_each_sequence_is_thinned_in_capture_order(services, search):
    for sequence in "ab":
        services.photos += [
            FakePhoto(f"{sequence}{step}", compute_position(3 * step, 0, CENTER), sequence, timestamp=100 - step)
            for step in range(10)
        ]
    photos = thin_sequences(search(result_limit=100), spacing_metres=10)
    assert [photo.id for photo in photos] == ["a9", "a5", "a1", "b9", "b5", "b1"]
