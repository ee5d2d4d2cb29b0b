// @ts-check
// A TIFF file as a stack of pages, with what ImageJ, OME or tifffile says of them in its description.

import { Resolution, decode_tiff, encode_tiff } from "./pkg/stillvox_web.js";
import { readCalibration, writeCalibration } from "./calibration.js";
import { DAMAGED, MAX_SAMPLES, product, squeezed } from "./scan.js";

/**
 * At most one of the three has any keys.
 * @typedef {object} Description
 * @property {Record<string, string>} imagej
 * @property {Record<string, string>} ome the attributes of the `Pixels` element
 * @property {Record<string, any>} json tifffile's, to which the command line adds the voxel size
 */

/** @param {Uint8Array} bytes */
export const isTiff = (bytes) => /^(II[*+]\0|MM\0[*+])/.test(String.fromCharCode(...bytes.subarray(0, 4)));

/** @param {Uint8Array} bytes */
function decodeText(bytes) {
  const text = new TextDecoder().decode(bytes);
  return (text.includes("\uFFFD") ? new TextDecoder("latin1").decode(bytes) : text).split("\0")[0];
}

/** @type {(text: string) => Description} */
function parseDescription(text) {
  const none = { imagej: {}, ome: {}, json: {} };
  if (/^ImageJ=/m.test(text)) {
    const unescaped = text.replace(/\\u([\da-f]{4})/gi, (_, code) => String.fromCharCode(parseInt(code, 16)));
    const pairs = unescaped.split("\n").map((line) => line.split("=").map((part) => part.trim()));
    return { ...none, imagej: Object.fromEntries(pairs) };
  }
  if (/<(\w+:)?OME\b/.test(text)) {
    const attributes = new DOMParser().parseFromString(text, "text/xml").querySelector("Pixels")?.attributes ?? [];
    return { ...none, ome: Object.fromEntries(Array.from(attributes, ({ name, value }) => [name, value])) };
  }
  try {
    const json = JSON.parse(text);
    return Array.isArray(json.shape) ? { ...none, json } : none;
  } catch {
    // A description may be any text.
    return none;
  }
}

/** @type {(description: Description, shape: number[]) => void} */
function checkPagesAreSlices({ imagej, ome, json }, shape) {
  const [pages, , , colours] = shape;
  const counts = [imagej.channels, imagej.frames, ome.SizeT, Number(ome.SizeC) / colours].map(Number);
  /** @type {number[]} */
  const sides = json.shape ?? [];
  const outerSides = sides.slice(0, colours > 1 ? -3 : -2);
  const isChannelOrTime = outerSides.some((side, axis) => side > 1 && /[CT]/.test(json.axes?.[axis] ?? ""));
  if (counts.some((count) => count > 1) || outerSides.filter((side) => side > 1).length > 1 || isChannelOrTime) {
    throw new Error("its pages are channels or time points; use the command line");
  }
  if (Number(imagej.images) > pages || product(sides) > product(shape)) {
    throw new Error("not all of its slices have a page of their own; use the command line");
  }
}

/**
 * The decoder stops once it has enough samples, before the checksum, so it would take damaged data for an image.
 * @type {(bytes: any, chunks: Uint32Array) => Promise<void>}
 */
async function verifyChecksums(bytes, chunks) {
  for (let index = 0; index < chunks.length; index += 2) {
    const { readable, writable } = new DecompressionStream("deflate");
    const [writer, chunk] = [writable.getWriter(), bytes.subarray(chunks[index], chunks[index] + chunks[index + 1])];
    await Promise.all([writer.write(chunk), writer.close(), readable.pipeTo(new WritableStream())]).catch(() => {
      throw new Error(DAMAGED);
    });
  }
}

/**
 * @param {Uint8Array} bytes
 * @returns {Promise<import("./scan.js").Scan>}
 */
export async function readTiff(bytes) {
  let pages;
  try {
    pages = decode_tiff(bytes, MAX_SAMPLES);
  } catch (error) {
    // The decoder panics on some damage, which arrives here as a trap.
    throw error instanceof WebAssembly.RuntimeError ? new Error(DAMAGED) : error;
  }
  const [shape, description] = [[...pages.shape], parseDescription(decodeText(pages.description))];
  const { dtype, resolution, deflated_chunks: chunks } = pages;
  const values = pages.into_values();
  checkPagesAreSlices(description, shape);
  await verifyChecksums(bytes, chunks);
  // ImageJ stores signed samples as unsigned ones, with a straight line that gives the real values.
  const { cf, c0, c1 } = description.imagej;
  const [intercept, slope] = [Number(c0), Number(c1)];
  if (cf === "0" && Number.isFinite(intercept + slope)) {
    for (let index = 0; index < values.length; index++) values[index] = intercept + slope * values[index];
  }
  const tags = resolution && {
    x: [resolution.x_pixels, resolution.x_units],
    y: [resolution.y_pixels, resolution.y_units],
    unit: resolution.unit,
  };
  const calibration = readCalibration(description, tags, shape[0]);
  return { values, shape, fileShape: squeezed(shape), dtype, format: "TIFF", calibration };
}

/**
 * @param {import("./pkg/stillvox_web.js").Volume} volume
 * @param {import("./calibration.js").Calibration} calibration
 */
export function writeTiff(volume, calibration) {
  const { description, tags } = writeCalibration(calibration, [...volume.shape()]);
  return encode_tiff(volume, description, new Resolution(tags.x[0], tags.x[1], tags.y[0], tags.y[1], tags.unit));
}
