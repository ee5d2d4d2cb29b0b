// @ts-check
// A TIFF's voxel size: how it is read from the description and the resolution tags, and written back.

import { squeezed } from "./scan.js";

/**
 * The resolution tags. `x` and `y` are fractions of pixels over units, and `unit` is TIFF's code.
 * @typedef {{x: number[], y: number[], unit: number}} Tags
 *
 * `x`, `y` and `z` are the voxel's sides in `unit`, where the description gives them. `tags` are those of the file,
 * where the download can keep them as they are.
 * @typedef {{x?: number, y?: number, z?: number, unit?: string, tags?: Tags}} Calibration
 */

// TIFF's code for resolution tags that have no unit of their own.
const NO_UNIT = 1;
// The command line too ignores a voxel whose longest side is more than this times its shortest.
const ABSURD_RATIO = 1e4;
/** @type {[RegExp, number][]} */
const METRES = [
  [/^(m|meters?|metres?)$/i, 1],
  [/^(in|inch|inches)$/i, 0.0254],
  [/^(cm|centimet)/i, 1e-2],
  [/^(mm|millimet)/i, 1e-3],
  [/^([µμu]m|micro)/i, 1e-6],
  [/^(nm|nanomet)/i, 1e-9],
  [/^([aå]$|[aå]ngstr)/i, 1e-10],
  [/^(pm|picomet)/i, 1e-12],
];

/**
 * A side in the unit `to`, unless it is not a positive number or its unit cannot be converted.
 * @type {(value: unknown, from?: string, to?: string) => number | undefined}
 */
function side(value, from = "", to = "") {
  const metres = (/** @type {string} */ unit) => METRES.find(([names]) => names.test(unit))?.[1] ?? NaN;
  const length = Math.abs(Number(value)) * (from === to ? 1 : metres(from) / metres(to));
  return length > 0 && Number.isFinite(length) ? Number(length.toPrecision(15)) : undefined;
}

/** @type {(description: import("./tiff.js").Description, tags: Tags | undefined, pages: number) => Calibration} */
export function readCalibration({ imagej, ome, json }, tags, pages) {
  if (ome.PhysicalSizeX) {
    const unitOf = (/** @type {string} */ axis) => ome[`PhysicalSize${axis}Unit`] ?? "µm";
    const [x, y, z] = [..."XYZ"].map((axis) => side(ome[`PhysicalSize${axis}`], unitOf(axis), unitOf("X")));
    return { x, y: y ?? x, z, unit: unitOf("X") };
  }
  if (Array.isArray(json.spacing)) {
    const [x, y, z] = json.spacing.map((value) => side(value)).reverse();
    return { x, y, z, unit: json.unit?.toString() };
  }
  // tifffile puts ImageJ's keys into its JSON unless it is told to write for ImageJ.
  const keys = { ...json, ...imagej };
  if (!keys.unit && !keys.spacing) return { tags };
  const unit = keys.unit?.toString();
  const [width, height] = tags ? [tags.x[1] / tags.x[0], tags.y[1] / tags.y[0]] : [1, 1];
  // ImageJ leaves out a slice spacing of 1.
  const z = side(keys.spacing ?? (pages > 1 ? 1 : undefined), keys.zunit ?? unit, unit);
  return { x: width, y: side(height, keys.yunit ?? unit, unit), z, unit, tags: keys.yunit ? undefined : tags };
}

/**
 * The voxel's sides along z, y and x for the solver, if they are all known and believable.
 * @type {(calibration: Calibration, slices: number) => number[] | undefined}
 */
export function usableSpacing({ x = NaN, y = NaN, z = NaN }, slices) {
  // An image has no neighbours along z, so any side that is not the shortest will do there.
  const sides = [slices > 1 ? z : x, y, x];
  return Math.max(...sides) / Math.min(...sides) <= ABSURD_RATIO ? sides : undefined;
}

/**
 * The pixels in one unit, as a fraction of 32-bit numbers.
 * @param {number} side
 */
function pixelsPerUnit(side) {
  const pixels = 10 ** Math.floor(Math.log10(2 ** 31 / Math.max(side, 1)));
  return [pixels, Math.round(pixels * side)];
}

/**
 * TIFF text is ASCII. ImageJ and JSON escape other characters alike.
 * @param {string} text
 */
const ascii = (text) =>
  text.replace(/[^\n -~]/g, (letter) => `\\u${letter.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`);

/**
 * Writes ImageJ's description where that can hold the volume, and otherwise JSON, as the command line does.
 * @type {(calibration: Calibration, shape: number[]) => {description: string, tags: Tags}}
 */
export function writeCalibration({ x, y, z, unit = "pixel", tags }, shape) {
  const [slices, , , channels] = shape;
  const noTags = { x: [1, 1], y: [1, 1], unit: NO_UNIT };
  if (!x || !y) return { description: "", tags: tags ?? noTags };
  const fitsTags = [x, y].every((side) => side > 1e-5 && side < 1e5);
  if (!tags && fitsTags) tags = { x: pixelsPerUnit(x), y: pixelsPerUnit(y), unit: NO_UNIT };
  if (tags && channels === 1) {
    const lines = ["ImageJ=1.11a", `images=${slices}`, `slices=${slices}`, `unit=${unit.replace(/[\p{Cc}=]/gu, " ")}`];
    if (z) lines.push(`spacing=${z}`);
    return { description: ascii(`${lines.join("\n")}\n`), tags };
  }
  const axes = `${slices > 1 ? "Z" : ""}YX${channels > 1 ? "S" : ""}`;
  const json = { shape: squeezed(shape), axes, spacing: z ? [z, y, x] : [y, x], unit };
  return { description: ascii(JSON.stringify(json)), tags: tags ?? noTags };
}
