// The map of all flights. It marks the hits, and lets the user draw the area to search.

import { narrow, open } from "./address.js";
import { get } from "./api.js";
import { colour, createMap, icon, nearTo, showTiles } from "./basemap.js";
import { $, element, say } from "./dom.js";
import { joined, span } from "./format.js";
import { Tracks } from "./tracks.js";

const MARK_PIXELS = 28; // Marks that are closer than this become one.
const FIT = { padding: [40, 40], maxZoom: 12, animate: false }; // Any closer, and no town is in view.

const map = createMap($("map")).setView([20, 0], 1);
const tracks = new Tracks(map, openFlight, searchAround);
const marks = L.layerGroup().addTo(map);
const area = L.circle([0, 0], { radius: 1, color: colour("accent"), weight: 2, dashArray: "6", interactive: false });
let hits = [];
let wantsFit = true; // It stays set while the map has no size, or nothing to show.

export async function loadTracks() {
  await tracks.load();
  fit();
  tracks.draw();
}

async function openFlight(id) {
  if (!isDrawing()) open((await get(`/api/flights/${id}`)).moments[0], 0);
}

function searchAround(place) {
  const edge = map.unproject(map.project(place).add([MARK_PIXELS / 2, 0]));
  if (!isDrawing()) searchNear(place, place.distanceTo(edge));
}

/** Marks the hits and the area. After a new search, the map moves to them, unless it has an area. */
export function showHits(found, near, isNewSearch) {
  hits = found.filter((hit) => hit.latitude !== null);
  const [north, east, radius] = (near ?? "").split(",").map(Number);
  if (radius > 0 && Number.isFinite(north + east)) area.setLatLng([north, east]).setRadius(radius).addTo(map);
  else area.remove();
  wantsFit ||= isNewSearch;
  fit();
  drawMarks();
}

function fit() {
  if (!wantsFit || !$("map").clientWidth) return;
  map.invalidateSize();
  if (map.hasLayer(area)) {
    const circle = area.getBounds();
    const isInView = map.getBounds().intersects(circle) && map.getZoom() >= map.getBoundsZoom(circle) - 4;
    if (!isInView) map.fitBounds(circle, { ...FIT, maxZoom: 17 });
    wantsFit = false;
    return;
  }
  const found = hits.filter((hit) => hit.confident && hit.score !== null).map((hit) => [hit.latitude, hit.longitude]);
  const bounds = found.length ? L.latLngBounds(found) : tracks.bounds;
  if (!bounds.isValid()) return;
  // Leaflet would redraw everything even for the same view, at each keystroke.
  const zoom = Math.min(map.getBoundsZoom(bounds, false, L.point(FIT.padding).multiplyBy(2)), FIT.maxZoom);
  if (zoom !== map.getZoom() || !map.getBounds().pad(-0.05).contains(bounds)) map.fitBounds(bounds, FIT);
  wantsFit = false;
}

const inView = (hit) => nearTo(map.getCenter().lng, [hit.latitude, hit.longitude]);

function drawMarks() {
  const groups = [];
  for (const hit of hits) {
    const point = map.project(inView(hit));
    const near = groups.find((group) => group.point.distanceTo(point) < MARK_PIXELS);
    if (near) near.members.push(hit);
    else groups.push({ point, members: [hit] });
  }
  marks.clearLayers();
  for (const { members } of groups) markOf(members).addTo(marks);
}

/** The list has the same hits, so Tab need not stop at each mark. */
function markOf(members) {
  const [best, ...others] = members;
  const label = element("span", {}, String(best.rank), others.length > 0 && element("small", {}, `+${others.length}`));
  const title = others.length ? `Hit ${best.rank} and ${others.length} more` : `Hit ${best.rank}`;
  const look = icon(label, best.confident ? "mark" : "mark unsure", [MARK_PIXELS, MARK_PIXELS]);
  const choices = members.map((hit) =>
    element("button", { onclick: () => open(hit.id, hit.time) }, `${hit.rank}. `, element("bdi", {}, hit.caption || joined(hit.name, span(hit)))));
  return L.marker(inView(best), { icon: look, title, zIndexOffset: -best.rank, keyboard: false })
    .bindPopup(element("div", { className: "choices" }, ...choices), { maxHeight: 220 });
}

const isDrawing = () => $("draw").ariaPressed === "true";

function setDrawing(isOn) {
  $("draw").ariaPressed = isOn;
  $("map").classList.toggle("drawing", isOn);
  map.dragging[isOn ? "disable" : "enable"]();
  say($("map-hint"), isOn ? "Drag from the middle of the area to its edge." : null);
}

function searchNear(centre, radius) {
  const { lat, lng } = centre.wrap();
  narrow({ near: `${lat.toFixed(5)},${lng.toFixed(5)},${Math.max(Math.round(radius), 1)}` });
}

function drawFrom(press) {
  if (!isDrawing() || press.target.closest(".leaflet-control")) return;
  const container = $("map");
  const centre = map.mouseEventToLatLng(press);
  const radiusAt = (event) => centre.distanceTo(map.mouseEventToLatLng(event));
  container.setPointerCapture(press.pointerId);
  container.onpointermove = (event) => area.setLatLng(centre).setRadius(radiusAt(event)).addTo(map);
  container.onpointerup = (event) => {
    container.onpointermove = container.onpointerup = null;
    if (Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) < 4) return;
    searchNear(centre, radiusAt(event));
    setTimeout(() => setDrawing(false)); // The click that follows must not open a flight.
  };
}

map.on("zoomend", drawMarks).on("resize", fit);
// A view that is dragged across 180 degrees jumps a whole turn, and the marks must follow it.
map.on("moveend", () => marks.eachLayer((mark) => mark.setLatLng(nearTo(map.getCenter().lng, Object.values(mark.getLatLng())))));
$("map").addEventListener("pointerdown", drawFrom);
$("draw").onclick = () => setDrawing(!isDrawing());
$("in-view").onclick = () => searchNear(map.getCenter(), map.getCenter().distanceTo(map.getBounds().getNorthEast()));
$("tiles").checked = false; // A browser may restore the box after a reload.
$("tiles").onchange = () => {
  showTiles($("tiles").checked);
  say($("map-hint"), $("tiles").checked ? "OpenStreetMap's server now learns which places you look at." : null);
};
addEventListener("keydown", (event) => event.key === "Escape" && isDrawing() && setDrawing(false));
