// @ts-check
// Draws a slice on a canvas, with one contrast for the whole volume.

// The contrast is chosen from at most this many values.
const SAMPLE_SIZE = 2 ** 20;
// This share of them may be black, and as many white.
const CLIPPED_SHARE = 0.002;

/**
 * The channels that are shown as red, green and blue. Two channels are green and magenta, and a fourth is not shown.
 * @param {number} channels
 */
const shownChannels = (channels) => (channels === 1 ? [0, 0, 0] : channels === 2 ? [1, 0, 1] : [0, 1, 2]);

/**
 * Visits the values that are shown, except for NaN and for those that repeat the voxel before. So a blank slice or
 * padding counts only once, however large it is.
 * @type {(values: Float32Array, channels: number, visit: (value: number) => void) => void}
 */
function forEachChange(values, channels, visit) {
  for (const channel of new Set(shownChannels(channels))) {
    for (let index = channel, previous = NaN; index < values.length; index += channels) {
      const value = values[index];
      if (value === previous || Number.isNaN(value)) continue;
      visit(value);
      previous = value;
    }
  }
}

/**
 * The values that are shown as black and as white. They are equal in a constant volume, and there are none if it is all
 * NaN.
 * @type {(values: Float32Array, channels: number) => number[] | undefined}
 */
export function chooseContrast(values, channels) {
  let [count, least, most] = [0, Infinity, -Infinity];
  forEachChange(values, channels, (value) => {
    count++;
    least = Math.min(least, value);
    most = Math.max(most, value);
  });
  if (!count) return undefined;
  const stride = Math.ceil(count / SAMPLE_SIZE);
  const sample = new Float32Array(Math.ceil(count / stride));
  let seen = 0;
  forEachChange(values, channels, (value) => {
    if (seen % stride === 0) sample[seen / stride] = value;
    seen++;
  });
  sample.sort();
  const clipped = Math.floor(CLIPPED_SHARE * sample.length);
  const [black, white] = [sample[clipped], sample[sample.length - 1 - clipped]];
  return black < white ? [black, white] : [least, most];
}

/**
 * Without values, the canvas only gets the slice's size, and is left empty.
 * @type {(canvas: HTMLCanvasElement, values: Float32Array | undefined, shape: number[], contrast: number[]) => void}
 */
export function drawSlice(canvas, values, [, height, width, channels], [black, white]) {
  Object.assign(canvas, { width, height });
  if (!values) return;
  const [image, shown] = [new ImageData(width, height), shownChannels(channels)];
  for (let pixel = 0; pixel < width * height; pixel++) {
    for (let colour = 0; colour < 3; colour++) {
      image.data[4 * pixel + colour] = (255 * (values[channels * pixel + shown[colour]] - black)) / (white - black);
    }
    image.data[4 * pixel + 3] = 255;
  }
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}
