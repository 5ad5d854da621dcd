// The player's map, on which the camera's position moves along the track.

import { colour, createMap, icon, nearTo } from "./basemap.js";
import { $, element } from "./dom.js";
import { joined } from "./format.js";

const REACH = 2; // A fix says nothing of the times that are more seconds away than this.
let map, line, drone, fixes, longitude;

export function showTrack(shown) {
  fixes = shown.fixes;
  $("whereabouts").hidden = !fixes.length;
  if (!fixes.length) return;
  if (!map) {
    map = createMap($("track"));
    map.options.zoomSnap = 0.5;
    line = L.polyline([], { color: colour("track"), weight: 3, interactive: false });
    drone = L.marker([0, 0], { icon: icon(element("span"), "drone", [18, 18]), interactive: false, keyboard: false });
  }
  longitude = fixes[0].longitude;
  const track = shown.flight.track.map((place) => nearTo(longitude, place));
  map.invalidateSize();
  map.fitBounds([...track, ...fixes.map(placeOf)], { paddingTopLeft: [50, 45], paddingBottomRight: [20, 25], maxZoom: 17, animate: false });
  line.setLatLngs(track).addTo(map);
}

const placeOf = (fix) => nearTo(longitude, [fix.latitude, fix.longitude]);

/** Moves the mark to where the camera was at a time, between the fixes around it. */
export function showPosition(time) {
  const next = fixes.findIndex((fix) => fix.time > time);
  const around = next < 0 ? fixes.slice(-1) : fixes.slice(Math.max(next - 1, 0), next + 1);
  const [fix, following] = around.filter((one) => Math.abs(one.time - time) <= REACH);
  if (!fix) {
    drone?.remove();
    $("position").textContent = fixes.length ? "The place at this time is not known." : "This footage has no place.";
    return;
  }
  const share = following ? (time - fix.time) / (following.time - fix.time) : 0;
  const [from, to] = [placeOf(fix), placeOf(following ?? fix)];
  const place = L.latLng(from.map((degrees, axis) => degrees + share * (to[axis] - degrees)));
  drone.setLatLng(place).addTo(map);
  $("position").textContent = joined(
    `${place.lat.toFixed(5)}, ${place.wrap().lng.toFixed(5)}`,
    fix.height !== null && `${Math.round(fix.height)} m high`,
    fix.speed !== null && `${fix.speed.toFixed(1)} m/s`,
  );
}
