"""The viewer in Chromium."""

import io
import re
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
import rasterio.warp
from PIL import Image

from tests.geodata.samples import compute_ground_color, compute_position, create_local_crs
from tests.serving_samples import encode_image

METRES_PER_MAP_PIXEL = 40_075_017 / 2 / 256 / 2**19  # at latitude 60 and the initial zoom
DESKTOP = {"viewport": {"width": 800, "height": 450}}
PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture
def open_page(browser_page):
    """Return a function that opens a URL. No page may raise an error, breach its policy or contact another host."""
    contexts, problems = [], []

    def open_page(url, device=DESKTOP):
        contexts.append(browser_page.context.browser.new_context(**device))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        own_prefixes = (f"http://{urlsplit(url).netloc}/", "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(own_prefixes) or problems.append(request.url))
        page.on("console", lambda message: "Security Policy" in message.text and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(url)
        wait_until_idle(page)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not problems


def wait_until_idle(page):
    page.wait_for_selector("#view[aria-busy=false]")


@contextmanager
def expect_view(page):
    with page.expect_response(lambda response: "/view?" in response.url):
        yield
    wait_until_idle(page)


def read_query(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def read_offset(page):
    """Return the URL's position, in metres east and north of the origin."""
    query = read_query(page)
    longitude, latitude = float(query["longitude"]), float(query["latitude"])
    return np.ravel(rasterio.warp.transform("EPSG:4326", create_local_crs(), [longitude], [latitude]))


def create_url(base_url, east, north, **parameters):
    latitude, longitude, *_ = compute_position(east, north)
    query = {"latitude": latitude, "longitude": longitude, **parameters}
    return f"{base_url}/?" + "&".join(f"{name}={value}" for name, value in query.items())


def get_center(page, selector):
    box = page.locator(selector).bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def capture_scene(page):
    return np.array(Image.open(io.BytesIO(page.locator("#view").screenshot())).convert("RGB"), int)


def test_click_places_camera(open_page, panorama_url):
    page = open_page(panorama_url)
    with expect_view(page):
        page.mouse.click(*get_center(page, "#map") + np.array([100, -60]))
    assert read_offset(page) == pytest.approx(np.array([100, 60]) * METRES_PER_MAP_PIXEL, abs=0.4)


def test_scene_shows_ground_in_viewing_direction(open_page, panorama_url):
    scene = capture_scene(open_page(create_url(panorama_url, 0, 0, heading=270)))
    height, width = scene.shape[:2]
    focal_length = width / 2 / np.tan(np.radians(50))
    distance_metres = 0.05 * 32 * focal_length / 80
    np.testing.assert_allclose(
        scene[height // 2 + 80, width // 2], compute_ground_color(-distance_metres, 0.0), atol=12
    )


def test_drag_turns_view_and_reload_restores_it(open_page, panorama_url):
    page = open_page(create_url(panorama_url, 5, 5, heading=0, layer="segmentation"))
    before = capture_scene(page)
    x, y = get_center(page, "#view")
    page.mouse.move(x + 100, y)
    page.mouse.down()
    page.mouse.move(x - 100, y, steps=3)
    page.mouse.up()
    page.keyboard.press("ArrowRight")  # This also stops the view's inertia.
    page.wait_for_url(lambda url: "heading=0.0" not in url)
    with expect_view(page):
        page.click("[data-layer=segmentation]")
    after = capture_scene(page)
    assert float(read_query(page)["heading"]) > 40 and np.abs(after - before).mean() > 5
    page.reload()
    wait_until_idle(page)
    assert read_offset(page) == pytest.approx([5, 5], abs=0.05) and np.abs(capture_scene(page) - after).mean() < 1


@pytest.mark.parametrize("server", ["panorama_url", "perspective_url"])
def test_keys_turn_and_move(open_page, request, server):
    page = open_page(create_url(request.getfixturevalue(server), 0, 0, heading=75))
    page.keyboard.press("ArrowRight")
    page.wait_for_url(lambda url: "heading=90.0" in url)
    wait_until_idle(page)
    with expect_view(page):
        page.keyboard.press("ArrowUp")
    assert read_offset(page) == pytest.approx([3, 0], abs=0.05)


def test_enter_on_map_places_camera_at_its_center(open_page, panorama_url):
    page = open_page(create_url(panorama_url, 0, 0))
    with expect_view(page):
        page.keyboard.press("ArrowUp")
    page.focus("#map")
    with expect_view(page):
        page.keyboard.press("Enter")
    assert read_offset(page) == pytest.approx([0, 0], abs=0.2)


def test_switches_change_scene_and_url(open_page, panorama_url):
    page = open_page(panorama_url)
    assert page.locator("[data-layer=depth]").is_hidden()
    scenes = [capture_scene(page)]
    for selector in ("#next-appearance", "[data-layer=segmentation]"):
        with expect_view(page):
            page.click(selector)
        scenes.append(capture_scene(page))
    assert (np.abs(np.diff(scenes, axis=0)).mean((1, 2, 3)) > 2).all()
    assert read_query(page).items() >= {("seed", "1"), ("layer", "segmentation")}


def test_dropped_tile_is_rendered_and_its_name_stays_text(open_page, panorama_url):
    page = open_page(panorama_url)
    content = list(encode_image(np.full((16, 16, 3), (200, 40, 90), np.uint8), "TIFF"))
    transfer = page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "<b>tile.tif"));
            return transfer;
        }""",
        content,
    )
    with expect_view(page):
        page.dispatch_event("body", "drop", {"dataTransfer": transfer})
    np.testing.assert_allclose(capture_scene(page)[-10, 10], (200, 40, 90), atol=3)
    assert "<b>tile.tif" in page.inner_text("#status")
    with expect_view(page):
        page.click("#close-tile")
    assert read_offset(page) == pytest.approx([0, 0], abs=0.05)


def test_credits_are_listed_as_text(open_page, perspective_url):
    page = open_page(perspective_url, PHONE)
    page.tap("#credits summary")
    assert page.locator("#credits li").all_inner_texts() == ["<b>Survey</b> & Co, CC BY 4.0", "Open orthophotos"]


def test_invalid_tile_and_position_show_cause(open_page, panorama_url):
    page = open_page(create_url(panorama_url, 5000, 0))
    assert "outside the imagery" in page.inner_text("#status.error")
    page.set_input_files("#tile-file", {"name": "a.png", "mimeType": "image/png", "buffer": b"text"})
    assert "JPEG" in page.inner_text("#status.error:has-text('The tile')")


def test_phone_shows_every_control_and_takes_taps(open_page, panorama_url):
    page = open_page(create_url(panorama_url, 0, 0, heading=0), PHONE)
    assert "Synthetic" in page.inner_text("#disclosure") and not page.is_visible("#credits")
    for element in page.locator("button:visible, #view, #map, #status").all():
        box = element.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 360 and box["y"] + box["height"] <= 640.5
    with expect_view(page):
        page.tap("[data-action=backward]")
    assert read_offset(page) == pytest.approx([0, -3], abs=0.05)


def test_click_on_roof_reports_move_and_faces_point(open_page, town_url):
    page = open_page(town_url)
    roof = np.array([-17, 11])
    with expect_view(page):
        page.mouse.click(*get_center(page, "#map") + roof * [1, -1] / METRES_PER_MAP_PIXEL)
    east, north = roof - read_offset(page)
    reported_metres = int(re.search(r"Moved (\d+) m", page.inner_text("#status"))[1])
    assert reported_metres == pytest.approx(np.hypot(east, north), abs=1)
    assert np.cos(np.radians(float(read_query(page)["heading"])) - np.arctan2(east, north)) > 0.99


def test_depth_switch_shows_depth(open_page, town_url):
    page = open_page(town_url)
    with expect_view(page):
        page.click("[data-layer=depth]")
    scene = capture_scene(page)
    assert scene[-10, 10].sum() > scene[60, scene.shape[1] // 2].sum() + 100  # The ground is nearer than the sky.
