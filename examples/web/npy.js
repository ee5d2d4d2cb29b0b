// @ts-check
// NumPy's .npy format, for images and volumes.

import { CUT_SHORT, DAMAGED, MAX_SAMPLES, TOO_LARGE, product, showShape } from "./scan.js";

/** @type {Record<string, string>} */
const GETTERS = {
  u1: "getUint8", u2: "getUint16", u4: "getUint32", u8: "getBigUint64",
  i1: "getInt8", i2: "getInt16", i4: "getInt32", i8: "getBigInt64",
  f2: "getFloat16", f4: "getFloat32", f8: "getFloat64",
};
/** @type {Record<string, string>} */
const FAMILIES = { u: "uint", i: "int", f: "float" };
// A last axis up to this long holds channels, as in an RGBA image.
const MAX_CHANNELS = 4;

/**
 * A file that ends within its signature counts, so that it is reported as cut short.
 * @param {Uint8Array} bytes
 */
export const isNpy = (bytes) => "\x93NUMPY".startsWith(String.fromCharCode(...bytes.subarray(0, 6)));

/**
 * Takes an array's axes as slices, rows, columns and channels.
 * @param {number[]} shape
 */
function fourAxes(shape) {
  const [before, last] = shape.slice(-2);
  // A small cube, such as 4×4×4, is a volume.
  const hasChannels = last <= MAX_CHANNELS && (shape.length > 3 || (shape.length === 3 && before > MAX_CHANNELS));
  const axes = hasChannels ? shape : [...shape, 1];
  if (![3, 4].includes(axes.length) || !product(axes)) {
    throw new Error(`its shape (${showShape(shape)}) is not that of one image or volume; use the command line`);
  }
  return [1, ...axes].slice(-4);
}

/**
 * @param {Uint8Array} bytes
 * @returns {import("./scan.js").Scan}
 */
export function readNpy(bytes) {
  if (bytes.length < 12) throw new Error(CUT_SHORT);
  /** @type {any} */
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const start = bytes[6] === 1 ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  if (start > bytes.length) throw new Error(CUT_SHORT);
  const header = new TextDecoder().decode(bytes.subarray(8, start));
  const [, order, type] = /descr['"]:\s*['"]([<>|=])(\w+)/.exec(header) ?? [];
  const fortranOrder = /fortran_order['"]:\s*(True|False)/.exec(header)?.[1];
  const sides = /shape['"]:\s*\(([\d\s,L]*)\)/.exec(header)?.[1];
  if (!header.includes("descr") || !fortranOrder || sides === undefined) throw new Error(DAMAGED);
  if (!Object.hasOwn(GETTERS, type)) throw new Error("its samples are not integers or floats; save it with floats");
  if (!view[GETTERS[type]]) throw new Error("this browser has no 16-bit floats; save it with 32-bit ones");
  const fileShape = (sides.match(/\d+/g) ?? []).map(Number);
  const [shape, count, size] = [fourAxes(fileShape), product(fileShape), Number(type[1])];
  if (count > MAX_SAMPLES) throw new Error(TOO_LARGE);
  if (start + count * size > bytes.length) throw new Error(CUT_SHORT);

  const [slices, rows, columns, channels] = shape;
  /** @type {(axis: number) => number[]} */
  const fasterAxes = (axis) => (fortranOrder === "True" ? shape.slice(0, axis) : shape.slice(axis + 1));
  const [dz, dy, dx, dc] = shape.map((_, axis) => size * product(fasterAxes(axis)));
  const [values, get] = [new Float32Array(count), view[GETTERS[type]].bind(view)];
  for (let z = 0, index = 0; z < slices; z++) {
    for (let y = 0; y < rows; y++) {
      for (let x = 0; x < columns; x++) {
        for (let c = 0; c < channels; c++) {
          values[index++] = Number(get(start + z * dz + y * dy + x * dx + c * dc, order !== ">"));
        }
      }
    }
  }
  return { values, shape, fileShape, dtype: `${FAMILIES[type[0]]}${8 * size}`, format: ".npy" };
}

/**
 * What goes in front of little-endian floats in C order.
 * @param {number[]} shape
 */
export function npyHeader(shape) {
  const text = `{'descr': '<f4', 'fortran_order': False, 'shape': (${shape.join(", ")})}`.padEnd(117) + "\n";
  return Uint8Array.from(`\x93NUMPY\x01\x00${String.fromCharCode(text.length)}\x00${text}`, (c) => c.charCodeAt(0));
}
