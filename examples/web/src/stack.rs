//! A TIFF file as a stack of grey pages.

use std::io::Cursor;

use ndarray::Array3;
use tiff::{
    ColorType,
    decoder::{Decoder, DecodingResult},
    encoder::{TiffEncoder, colortype::Gray32Float},
};
use wasm_bindgen::JsError;

/// As in `npy.js`. Input and result must fit in wasm32's memory beside the file.
const MAX_VOXELS: u64 = 1 << 27;

pub fn read(bytes: &[u8]) -> Result<Array3<f32>, JsError> {
    let refusal = |cause: &str| JsError::new(&format!("{cause}; the command line reads such files"));
    let mut decoder = Decoder::new(Cursor::new(bytes))?;
    let ((columns, rows), mut values, mut slices) = (decoder.dimensions()?, Vec::new(), 0);
    loop {
        if decoder.dimensions()? != (columns, rows)
            || !matches!(decoder.colortype()?, ColorType::Gray(8 | 16 | 32 | 64))
        {
            return Err(refusal("its pages are not all grey, in whole bytes, and of one size"));
        }
        if values.len() as u64 + u64::from(columns) * u64::from(rows) > MAX_VOXELS {
            return Err(refusal("it has more than 512³ voxels"));
        }
        macro_rules! widen {
            ($($variant:ident)+) => {
                match decoder.read_image()? {
                    $(DecodingResult::$variant(page) => values.extend(page.into_iter().map(|value| value as f32)),)+
                    DecodingResult::F32(page) => values.extend(page),
                    DecodingResult::F16(page) => values.extend(page.into_iter().map(f32::from)),
                }
            };
        }
        widen!(U8 U16 U32 U64 I8 I16 I32 I64 F64);
        slices += 1;
        if !decoder.more_images() {
            return Ok(Array3::from_shape_vec((slices, rows as usize, columns as usize), values)?);
        }
        decoder.next_image()?;
    }
}

pub fn write(volume: &Array3<f32>) -> Result<Vec<u8>, JsError> {
    let (mut file, (_, rows, columns)) = (Cursor::new(Vec::new()), volume.dim());
    let mut encoder = TiffEncoder::new(&mut file)?;
    for page in volume.outer_iter() {
        encoder.write_image::<Gray32Float>(columns as u32, rows as u32, &Vec::from_iter(page.iter().copied()))?;
    }
    Ok(file.into_inner())
}
