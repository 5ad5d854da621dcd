// Makes a Leaflet map that has coasts, borders and towns from the app's own server.

import { get, latestOnly } from "./api.js";
import { element } from "./dom.js";

const CREDIT = "Coasts: GSHHG. Towns: GeoNames (CC BY).";
const TILES = "https://tile.openstreetmap.org/{z}/{x}/{y}.png";
const TILE_CREDIT = '\u00a9 <a href="https://www.openstreetmap.org/copyright" target="_blank" rel="noreferrer">OpenStreetMap</a> contributors';
const tileLayers = new Map();
let hasTiles = false;

export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Returns an icon that shows an element. Leaflet would take a string for HTML. */
export const icon = (content, className, size = null) => L.divIcon({ html: content, className, iconSize: size });

export function createMap(container) {
  const map = L.map(container, { preferCanvas: true, worldCopyJump: true, minZoom: 1, maxZoom: 19, zoomAnimation: false });
  map.attributionControl.setPrefix("Leaflet").addAttribution(CREDIT);
  L.control.scale({ imperial: false, maxWidth: 70 }).addTo(map);
  map.createPane("land").style.zIndex = 150; // It lies under the tiles, which are at 200.
  const place = element("div", { className: "map-place" });
  container.append(place);
  const land = L.layerGroup().addTo(map);
  const renderer = L.canvas({ pane: "land", padding: 0.25 });
  const signal = latestOnly();
  map.on("moveend", async () => {
    if (!container.clientWidth) return;
    const view = map.getBounds().pad(0.25);
    const [south, north] = [Math.max(view.getSouth(), -90), Math.min(view.getNorth(), 90)];
    const found = await get("/api/basemap", { south, north, west: view.getWest(), east: view.getEast() }, signal()).catch(() => null);
    if (!found) return;
    land.clearLayers();
    for (const layer of [...outlines(found, renderer), ...townLabels(map, found.towns)]) land.addLayer(layer);
    place.textContent = map.getZoom() >= 9 ? found.centre : "";
  });
  new ResizeObserver(() => container.clientWidth && map.invalidateSize()).observe(container);
  // OpenStreetMap serves only a page that says what it is, and the origin says no more than that.
  tileLayers.set(map, L.tileLayer(TILES, { maxZoom: 19, attribution: TILE_CREDIT, referrerPolicy: "origin" }));
  showTiles(hasTiles);
  return map;
}

/** Turns the online tiles of every map on or off. The address never holds this, so no link can. */
export function showTiles(isOn) {
  hasTiles = isOn;
  for (const [map, layer] of tileLayers) isOn ? layer.addTo(map) : layer.remove();
}

function outlines({ shores, borders }, renderer) {
  const style = { renderer, interactive: false, weight: 1, color: colour("coast") };
  const [water, ground] = [colour("water"), colour("land")];
  return [
    ...shores.map(([isWater, line]) => L.polygon(line, { ...style, fillColor: isWater ? water : ground, fillOpacity: 1 })),
    L.polyline(borders, { ...style, color: colour("border") }),
  ];
}

/** Labels the towns, the largest first, and leaves out any that would cover a larger one. */
function townLabels(map, towns) {
  const taken = [];
  return towns.flatMap(([name, , place]) => {
    const position = nearTo(map.getCenter().lng, place);
    const point = map.project(position);
    if (taken.some((other) => Math.abs(other.x - point.x) < 110 && Math.abs(other.y - point.y) < 28)) return [];
    taken.push(point);
    return L.marker(position, { pane: "land", interactive: false, keyboard: false, icon: icon(element("span", {}, name), "town") });
  });
}

/** Returns a place with the longitude, of all that mean the same, that is nearest to another. */
export const nearTo = (longitude, [north, east]) => [north, east + 360 * Math.round((longitude - east) / 360)];
