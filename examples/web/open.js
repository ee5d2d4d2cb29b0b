// @ts-check
// Makes one scan of the files that were chosen: a single image or volume, or a file for each slice.

import { isNpy, readNpy } from "./npy.js";
import { MAX_SAMPLES, showShape, squeezed } from "./scan.js";
import { sortSlices, stem } from "./slices.js";
import { isTiff, readTiff } from "./tiff.js";

/**
 * `name` is what the page shows, and `stem` begins the download's name. `notes` are sentences for the user.
 * @typedef {{scan: import("./scan.js").Scan, name: string, stem: string, notes: string[]}} Opened
 */

/** @param {File} file */
async function decode(file) {
  if (file.size > 2 ** 30) throw new Error("it is over 1 GiB; use the command line");
  const buffer = await file.arrayBuffer().catch(() => {
    throw new Error("the browser cannot open it; if it is a folder, choose the files in it");
  });
  const bytes = new Uint8Array(buffer);
  if (!bytes.length) throw new Error("it is empty; copy or save it again");
  const read = isTiff(bytes) ? readTiff : isNpy(bytes) ? readNpy : undefined;
  if (!read) throw new Error("it is neither .npy nor TIFF; the command line reads more formats");
  const scan = await read(bytes);
  if (scan.values.includes(Infinity) || scan.values.includes(-Infinity)) {
    throw new Error("it holds a value that is infinite, or too large for a 32-bit float; replace such values with NaN");
  }
  return scan;
}

/** @param {File} file */
const readFile = (file) =>
  decode(file).catch((error) => {
    throw new Error(`Cannot read ${file.name}: ${error.message}.`);
  });

/**
 * What the slices of a stack must have in common.
 * @param {import("./scan.js").Scan} scan
 */
const kindOf = (scan) => `a ${showShape(scan.fileShape)} ${scan.dtype} ${scan.format} file`;

/** @param {File[]} files in order */
async function readStack(files) {
  const first = await readFile(files[0]);
  if (first.shape[0] === 1 && first.values.length * files.length > MAX_SAMPLES) {
    throw new Error(`The ${files.length} files have more than 512³ samples; choose fewer, or use the command line.`);
  }
  let values = new Float32Array();
  for (const [z, file] of files.entries()) {
    const slice = z ? await readFile(file) : first;
    const refusal = (/** @type {string} */ cause) => new Error(`Cannot stack the files: ${file.name} ${cause}.`);
    if (slice.shape[0] > 1) throw refusal(`has ${slice.shape[0]} slices of its own; open it by itself`);
    if (kindOf(slice) !== kindOf(first)) {
      throw refusal(`is ${kindOf(slice)}, but ${files[0].name} is ${kindOf(first)}; choose files that are alike`);
    }
    if (z === 0) values = new Float32Array(slice.values.length * files.length);
    values.set(slice.values, z * slice.values.length);
  }
  const shape = [files.length, ...first.shape.slice(1)];
  return { ...first, values, shape, fileShape: squeezed(shape) };
}

/** @type {(chosen: File[]) => Promise<Opened>} */
export async function openFiles(chosen) {
  // A folder of slices often holds a scanner's log or hidden files as well.
  const isSlice = (/** @type {File} */ file) => /^[^.].*\.(npy|tiff?)$/is.test(file.name);
  const others = chosen.some(isSlice) ? chosen.filter((file) => !isSlice(file)) : [];
  const { files, jump } = sortSlices(others.length ? chosen.filter(isSlice) : chosen);
  const [first, last] = [files[0].name, files[files.length - 1].name];

  const notes = [];
  if (others.length) {
    const more = others.length > 1 ? ` and ${others.length - 1} more` : "";
    notes.push(`Only .npy and TIFF files are used, which leaves out ${others[0].name}${more}.`);
  }
  if (files.length === 1) return { scan: await readFile(files[0]), name: first, stem: stem(first), notes };
  if (jump) {
    notes.push(`The names jump from ${jump[0].name} to ${jump[1].name}. Check that no slice is missing or extra.`);
  }
  const series = stem(first).replace(/[\d\s._-]+$/, "") || "stack";
  return { scan: await readStack(files), name: `${first} to ${last}`, stem: series, notes };
}
