// Draws the tracks and the places of all footage, but only as many as a view can show.

import { get } from "./api.js";
import { colour, nearTo } from "./basemap.js";

const MOST_LINES = 100; // In a view with more flights, the older ones are only dots.
const DOT_PIXELS = 6; // Of the dots in a square of this side, one is drawn.

export class Tracks {
  #flights = []; // The newest comes first.
  #points = [];
  #layer = L.layerGroup();
  bounds = L.latLngBounds([]);

  /** A click calls `onFlight` with a flight's id, or `onPlace` with the place of some photos. */
  constructor(map, onFlight, onPlace) {
    Object.assign(this, { map, onFlight, onPlace });
    this.#layer.addTo(map);
    map.on("moveend", () => this.draw());
  }

  async load() {
    const { lines, points } = await get("/api/tracks");
    this.#flights = lines.map(([id, places]) => {
      const line = places.map((place) => nearTo(places[0][1], place));
      return { id, line, bounds: boundsOf(line) };
    });
    this.#points = points;
    const corners = this.#flights.flatMap(({ bounds }) => [bounds.getSouthWest(), bounds.getNorthEast()]);
    this.bounds = L.latLngBounds([...corners, ...points]);
  }

  draw() {
    const view = this.map.getBounds().pad(0.1);
    const style = { color: colour("track"), weight: 3 };
    const taken = new Set();
    const isFree = (place) => {
      const square = this.map.project(place).divideBy(DOT_PIXELS).floor().toString();
      return view.contains(place) && !taken.has(square) && taken.add(square);
    };
    this.#layer.clearLayers();
    const middle = view.getCenter().lng;
    let lines = 0;
    for (const { id, line, bounds } of this.#flights) {
      const start = nearTo(middle, line[0]);
      const turned = ([north, east]) => [north, east + start[1] - line[0][1]];
      const corners = [bounds.getSouthWest(), bounds.getNorthEast()].map(({ lat, lng }) => turned([lat, lng]));
      if (!view.intersects(corners)) continue;
      const add = (shape) => shape.on("click", () => this.onFlight(id)).addTo(this.#layer);
      if (lines++ < MOST_LINES) add(L.polyline(line.map(turned), style));
      // From afar a track is too short to see, so it has a dot at its start.
      if (isFree(start)) add(L.circleMarker(start, { ...style, radius: 2 }));
    }
    for (const place of this.#points.map((point) => nearTo(middle, point))) {
      if (!isFree(place)) continue;
      const dot = L.circleMarker(place, { ...style, weight: 1, radius: 4, fillOpacity: 0.7 });
      dot.on("click", () => this.onPlace(dot.getLatLng())).addTo(this.#layer);
    }
  }
}

function boundsOf(places) {
  const [norths, easts] = [0, 1].map((axis) => places.map((place) => place[axis]));
  return L.latLngBounds([Math.min(...norths), Math.min(...easts)], [Math.max(...norths), Math.max(...easts)]);
}
