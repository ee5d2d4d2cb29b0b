// @ts-check
// NumPy's .npy format, for images and volumes.

// As in src/stack.rs.
const MAX_VOXELS = 2 ** 27;
/** @type {Record<string, string>} */
const GETTERS = {
  u1: "getUint8", u2: "getUint16", u4: "getUint32", u8: "getBigUint64",
  i1: "getInt8", i2: "getInt16", i4: "getInt32", i8: "getBigInt64",
  f2: "getFloat16", f4: "getFloat32", f8: "getFloat64",
};

/** @param {Uint8Array} bytes */
export const isNpy = (bytes) => String.fromCharCode(...bytes.subarray(0, 6)) === "\x93NUMPY";

/**
 * @param {Uint8Array} bytes
 * @returns {{values: Float32Array, shape: number[]}} in C order
 */
export function readNpy(bytes) {
  if (bytes.length < 12) throw new Error("it is cut short");
  /** @type {any} */
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  const start = bytes[6] === 1 ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  const header = new TextDecoder().decode(bytes.subarray(8, start));
  const [, order, type] = /descr['"]:\s*['"]([<>|=])(\w+)/.exec(header) ?? [];
  const shape = (/shape['"]:\s*\(([^)]*)/.exec(header)?.[1].match(/\d+/g) ?? []).map(Number);
  const count = shape.reduce((a, b) => a * b, 1);
  if (!GETTERS[type]) throw new Error("its samples are not plain integers or floats");
  if (!view[GETTERS[type]]) throw new Error("this browser has no 16-bit floats; save it with 32-bit ones");
  if (![2, 3].includes(shape.length) || !count) throw new Error(`its shape (${shape}) is no image or volume`);
  if (count > MAX_VOXELS) throw new Error("it has more than 512³ voxels; the command line reads such files");
  const size = Number(type[1]);
  if (start + count * size > bytes.length) throw new Error("it is cut short");

  const [slices, rows, columns] = [1, ...shape].slice(-3);
  const [dz, dy, dx] = /fortran_order['"]:\s*True/.test(header) ? [1, slices, slices * rows] : [rows * columns, columns, 1];
  const [values, get] = [new Float32Array(count), view[GETTERS[type]].bind(view)];
  for (let z = 0, index = 0; z < slices; z++) {
    for (let y = 0; y < rows; y++) {
      for (let x = 0; x < columns; x++) {
        values[index++] = Number(get(start + size * (z * dz + y * dy + x * dx), order !== ">"));
      }
    }
  }
  return { values, shape };
}

/**
 * What goes in front of little-endian floats in C order.
 * @param {number[]} shape
 */
export function npyHeader(shape) {
  const text = `{'descr': '<f4', 'fortran_order': False, 'shape': (${shape.join(", ")})}`.padEnd(117) + "\n";
  return Uint8Array.from(`\x93NUMPY\x01\x00${String.fromCharCode(text.length)}\x00${text}`, (c) => c.charCodeAt(0));
}
