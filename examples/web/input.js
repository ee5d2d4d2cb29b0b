// @ts-check
// The volume that the page works on: how it is prepared from a scan, described, and written back to a file.

import { Volume, noisy_phantom } from "./pkg/stillvox_web.js";
import { usableSpacing } from "./calibration.js";
import { npyHeader } from "./npy.js";
import { rounded, showShape } from "./scan.js";
import { writeTiff } from "./tiff.js";
import { chooseContrast } from "./view.js";

/** @returns {import("./open.js").Opened} */
export function openPhantom() {
  const [slices, rows, columns] = [32, 128, 128];
  const [values, fileShape] = [noisy_phantom(slices, rows, columns), [slices, rows, columns]];
  /** @type {import("./scan.js").Scan} */
  const scan = { values, shape: [...fileShape, 1], fileShape, dtype: "float32", format: ".npy" };
  return { scan, name: "phantom", stem: "phantom", notes: [] };
}

/**
 * Whether rounding the file's samples to 32-bit floats may have left under about 256 levels from black to white.
 * @type {(dtype: string, black: number, white: number) => boolean}
 */
function losesDetail(dtype, black, white) {
  const isRounded = /64|int32/.test(dtype) && (Math.abs(white) > 2 ** 24 || (dtype === "float64" && black < white));
  return isRounded && white - black < Math.abs(white) / 2 ** 16;
}

export class Input {
  /** @param {import("./open.js").Opened} opened */
  constructor({ scan, name, stem, notes }) {
    const { values, shape, fileShape, dtype, format, calibration = {} } = scan;
    const [slices, , , channels] = shape;
    const contrast = chooseContrast(values, channels);
    if (!contrast) throw new Error(`Cannot use ${name}: it holds only NaN; choose a file with values in it.`);
    const spacing = usableSpacing(calibration, slices);

    this.shape = shape;
    this.fileShape = fileShape;
    this.format = format;
    this.calibration = calibration;
    this.contrast = contrast;
    this.downloadName = `${stem}_denoised.${format === "TIFF" ? "tif" : "npy"}`;

    this.title = `${name}: ${showShape(shape.slice(slices > 1 ? 0 : 1, 3))}`;
    if (channels > 1) this.title += ` with ${channels} colour channels`;
    if (spacing) {
      const sides = spacing.slice(slices > 1 ? 0 : 1).map((side) => rounded(side));
      this.title += ` (voxel size ${[showShape(sides), calibration.unit ?? ""].join(" ").trim()})`;
    }

    this.notes = [...notes];
    if (calibration.x && !spacing) {
      this.notes.push("The file's voxel size is incomplete or makes no sense, so voxels are taken as cubes.");
    }
    const [black, white] = contrast;
    if (losesDetail(dtype, black, white)) {
      this.notes.push("The page's 32-bit floats cannot hold such small differences. Subtract the data's offset first.");
    } else if (black === white) {
      this.notes.push(`Every voxel is ${rounded(black, 7)}, so the picture is blank.`);
    }

    this.volume = new Volume(values, Uint32Array.from(shape), Float64Array.from(spacing ?? [1, 1, 1]));
  }

  /**
   * The result as a file of the input's format.
   * @param {Volume} result
   */
  fileOf(result) {
    if (this.format === "TIFF") return new Blob([writeTiff(result, this.calibration)]);
    return new Blob([npyHeader(this.fileShape), ...Array.from({ length: this.shape[0] }, (_, z) => result.slice(z))]);
  }
}
