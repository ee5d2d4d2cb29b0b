// @ts-check
// What every reader returns, with the limits and the messages that they share.

/**
 * @typedef {object} Scan
 * @property {Float32Array} values in C order
 * @property {number[]} shape slices, rows, columns and channels
 * @property {number[]} fileShape the axes that the file has, which the download has too
 * @property {string} dtype the type of the samples in the file
 * @property {".npy" | "TIFF"} format
 * @property {import("./calibration.js").Calibration} [calibration]
 */

// The input and the result must fit in wasm32's memory beside the file.
export const MAX_SAMPLES = 512 ** 3;

export const TOO_LARGE = "it has more than 512³ samples; use the command line";
export const CUT_SHORT = "it is cut short; copy or save it again";
export const DAMAGED = "it is damaged; copy or save it again";

/** @param {number[]} numbers */
export const product = (numbers) => numbers.reduce((a, b) => a * b, 1);

/**
 * A scan's shape, without the slices of an image or the channels of a grey volume.
 * @param {number[]} shape
 */
export const squeezed = (shape) => shape.slice(shape[0] > 1 ? 0 : 1, shape[3] > 1 ? 4 : 3);

/** @param {number[]} shape */
export const showShape = (shape) => shape.join("×");

/**
 * Rounds a number for a message.
 * @param {number} value
 */
export const rounded = (value, digits = 3) => Number(value.toPrecision(digits));
