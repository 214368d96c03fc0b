// Connects the map, the scene, the controls and the page's URL.

import { FlatScene, PanoramicScene } from "./scene.js";

const STEP_METRES = 3;
const TURN_DEGREES = 15;
const METRES_PER_DEGREE = 111_320;
const DEFAULT_TILE_METRES = 64; // for the step length on a tile whose width is unknown
const START_ZOOM = 19;
const MARKER_PIXELS = 80;
const URL_DEBOUNCE_MILLISECONDS = 100;
const ACTIONS_BY_KEY = {
  ArrowUp: "forward",
  ArrowDown: "backward",
  ArrowLeft: "left",
  ArrowRight: "right",
  PageUp: "up",
  PageDown: "down",
  w: "forward",
  s: "backward",
  a: "left",
  d: "right",
};

const getElement = (id) => document.getElementById(id);
const config = await (await fetch("config")).json();
const scene = config.pitchRange
  ? new PanoramicScene(getElement("scene"), config.pitchRange, showCamera)
  : new FlatScene(getElement("scene"));
const map = L.map("map", { attributionControl: false, zoomSnap: 0.5, maxZoom: config.map?.maxZoom });
const orthophoto = config.map && L.tileLayer("map/{z}/{x}/{y}", config.map);
const marker = L.marker([0, 0], {
  icon: L.divIcon({ className: "camera-marker", iconSize: MARKER_PIXELS }),
  interactive: false,
  keyboard: false,
});

// `tile` is an opened file. It is placed on the map south-east of latitude and longitude 0, so that clicks and steps
// work on it as they do on the orthophoto.
const state = { position: null, layer: "image", seed: null, tile: null };
let pendingRequest = null;
let urlTimer = null;

function showStatus(message, isError = false) {
  getElement("status").textContent = message;
  getElement("status").classList.toggle("error", isError);
}

function showCamera() {
  if (!state.position) return;
  const { style } = marker.setLatLng(state.position).addTo(map).getElement();
  style.setProperty("--heading", `${scene.heading}deg`);
  style.setProperty("--span", config.hasCamera ? "90deg" : "0deg");
  clearTimeout(urlTimer);
  urlTimer = setTimeout(writeUrl, URL_DEBOUNCE_MILLISECONDS); // Browsers limit the rate of history updates.
}

function showSwitches() {
  for (const button of document.querySelectorAll("[data-layer]")) {
    button.hidden = !config.layers.includes(button.dataset.layer);
    button.ariaPressed = button.dataset.layer === state.layer;
  }
  getElement("typical-appearance").ariaPressed = state.seed === null;
  getElement("next-appearance").ariaPressed = state.seed !== null;
  getElement("close-tile").hidden = !(state.tile && config.map);
}

function createQuery(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value !== null));
}

function writeUrl() {
  const position = state.tile ? null : state.position; // A URL cannot refer to an opened file.
  const query = createQuery({
    latitude: position && position.lat.toFixed(7),
    longitude: position && position.lng.toFixed(7),
    heading: position && scene.heading.toFixed(1),
    pitch: position && scene.pitch.toFixed(1),
    layer: state.layer,
    seed: state.seed,
  });
  history.replaceState(null, "", `?${query}`);
}

async function fetchImage(url, options) {
  const response = await fetch(url, options);
  if (!response.ok) throw new Error((await response.json()).error);
  return { headers: response.headers, blob: await response.blob() };
}

/** Render the view from `position`, or from an opened tile's default position if that is null. */
async function loadView(position, { moveToOpenGround = false } = {}) {
  pendingRequest?.abort();
  const request = (pendingRequest = new AbortController());
  const { tile, layer, seed } = state;
  getElement("view").ariaBusy = true;
  const values = { layer, seed, heading: config.hasCamera && !scene.isPanoramic ? scene.heading : null };
  if (!tile) {
    Object.assign(values, { latitude: position.lat, longitude: position.lng, move_to_open_ground: moveToOpenGround });
  } else if (position && config.hasCamera) {
    Object.assign(values, { x: position.lng / tile.width, y: -position.lat / tile.height });
  }
  try {
    const upload = tile ? { method: "POST", body: tile.file } : {};
    const { headers, blob } = await fetchImage(`view?${createQuery(values)}`, { signal: request.signal, ...upload });
    const bitmap = await createImageBitmap(blob);
    request.signal.throwIfAborted();
    const readHeader = (name) => Number(headers.get(`View-${name}`) ?? 0.5);
    state.position = tile
      ? L.latLng(-readHeader("Y") * tile.height, readHeader("X") * tile.width)
      : L.latLng(readHeader("Latitude"), readHeader("Longitude"));
    scene.showImage(bitmap, readHeader("Heading"), layer === "segmentation");
    if (headers.get("View-Status") === "moved") scene.heading = readHeader("Heading");
    map.panInside(state.position, { padding: [MARKER_PIXELS / 2, MARKER_PIXELS / 2] });
    showCamera();
    writeUrl();
    showStatus(describeView(headers));
  } catch (error) {
    if (request.signal.aborted) return;
    showStatus(error.message, true);
  }
  pendingRequest = null;
  getElement("view").ariaBusy = false;
}

function describeView(headers) {
  if (headers.get("View-Status") === "moved") {
    const metres = Number(headers.get("View-Moved-Metres")).toFixed(0);
    return `That point is on a roof or under a tree. Moved ${metres} m to open ground.`;
  }
  if (headers.get("View-Status") === "obstructed") return "That point is on a roof, with no open ground nearby.";
  if (state.layer === "depth") return "Depth runs from yellow (near) to black (far).";
  if (state.tile) {
    const width = config.tileMetres ? `, ${config.tileMetres} m wide` : "";
    return `${state.tile.file.name} is taken as one whole tile${width}.`;
  }
  if (!config.hasCamera) return "Click the map to stand there.";
  return `Click the map to stand there. ${scene.isPanoramic ? "Drag to look around. " : ""}Arrow keys move and turn.`;
}

function performAction(action) {
  if (!config.hasCamera || !state.position) return;
  if (action === "forward" || action === "backward") {
    if (pendingRequest) return; // A held key would otherwise cancel every request.
    const degrees = ((action === "forward" ? 1 : -1) * STEP_METRES) / METRES_PER_DEGREE;
    const heading = (scene.heading * Math.PI) / 180;
    const { lat, lng } = state.position;
    const east = (degrees * Math.sin(heading)) / Math.cos((lat * Math.PI) / 180);
    loadView(L.latLng(lat + degrees * Math.cos(heading), lng + east));
    return;
  }
  if (action === "up" || action === "down") {
    if (scene.isPanoramic) scene.pitch += action === "up" ? TURN_DEGREES : -TURN_DEGREES;
  } else {
    scene.heading = (scene.heading + (action === "right" ? TURN_DEGREES : 360 - TURN_DEGREES)) % 360;
    if (!scene.isPanoramic) loadView(state.position);
  }
  showCamera();
}

function updateState(changes) {
  Object.assign(state, changes);
  showSwitches();
  if (state.position) loadView(state.position);
}

function replaceTile(tile) {
  if (state.tile) URL.revokeObjectURL(state.tile.overlay.remove().getElement().src);
  Object.assign(state, { tile, position: null });
  marker.remove();
  showSwitches();
}

async function openTile(file) {
  if (!file) return;
  try {
    const { blob } = await fetchImage("preview", { method: "POST", body: file });
    const bitmap = await createImageBitmap(blob);
    const width = (config.tileMetres ?? DEFAULT_TILE_METRES) / METRES_PER_DEGREE;
    const height = (width * bitmap.height) / bitmap.width;
    const bounds = L.latLngBounds([0, 0], [-height, width]);
    orthophoto?.remove();
    map.fitBounds(bounds, { animate: false });
    replaceTile({ file, width, height, overlay: L.imageOverlay(URL.createObjectURL(blob), bounds).addTo(map) });
    await loadView(null);
  } catch (error) {
    showStatus(error.message, true);
  }
}

function openMap(position) {
  replaceTile(null);
  map.setView(position ?? config.map.start, START_ZOOM, { animate: false });
  orthophoto.addTo(map);
  loadView(position ?? L.latLng(config.map.start), { moveToOpenGround: !position });
}

function selectPosition(position) {
  getElement("view").focus();
  loadView(position, { moveToOpenGround: true });
}

function addListeners() {
  map.on("click", (event) => selectPosition(event.latlng));
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target === map.getContainer()) {
      if (event.key === "Enter") selectPosition(map.getCenter());
    } else if (Object.hasOwn(ACTIONS_BY_KEY, event.key)) {
      event.preventDefault();
      performAction(ACTIONS_BY_KEY[event.key]);
    }
  });
  for (const button of document.querySelectorAll("[data-action]")) {
    button.addEventListener("click", () => performAction(button.dataset.action));
  }
  for (const button of document.querySelectorAll("[data-layer]")) {
    button.addEventListener("click", () => updateState({ layer: button.dataset.layer }));
  }
  getElement("typical-appearance").addEventListener("click", () => updateState({ seed: null }));
  getElement("next-appearance").addEventListener("click", () => updateState({ seed: (state.seed ?? 0) + 1 }));
  getElement("open-tile").addEventListener("click", () => getElement("tile-file").click());
  getElement("close-tile").addEventListener("click", () => openMap(null));
  getElement("tile-file").addEventListener("change", ({ target }) => {
    openTile(target.files[0]);
    target.value = ""; // so that selecting the same file again is a change
  });
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    openTile(event.dataTransfer.files[0]);
  });
}

function showCredits() {
  getElement("credits").hidden = !config.credits.length;
  for (const credit of config.credits) {
    getElement("credit-list").appendChild(document.createElement("li")).textContent = credit;
  }
}

function restoreFromUrl() {
  const query = new URLSearchParams(location.search);
  const readNumber = (name) => (query.get(name) && Number.isFinite(+query.get(name)) ? +query.get(name) : null);
  if (config.layers.includes(query.get("layer"))) state.layer = query.get("layer");
  if (config.hasAppearance) state.seed = readNumber("seed");
  scene.heading = (readNumber("heading") ?? 0) % 360;
  scene.pitch = readNumber("pitch") ?? 0;
  const coordinates = [readNumber("latitude"), readNumber("longitude")];
  if (config.map) {
    openMap(coordinates.includes(null) ? null : L.latLng(coordinates));
  } else {
    showSwitches();
    showStatus("Drop a tile on this page, or restart the server with --orthophotos for a map.");
    getElement("view").ariaBusy = false;
  }
}

getElement("model-name").textContent = config.name;
getElement("appearance").hidden = !config.hasAppearance;
getElement("controls").hidden = !config.hasCamera;
showCredits();
addListeners();
restoreFromUrl();
