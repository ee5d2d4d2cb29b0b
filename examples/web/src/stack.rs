//! A TIFF file as a stack of grey pages.

use std::io::Cursor;

use ndarray::Array3;
use tiff::{
    ColorType,
    decoder::{Decoder, DecodingResult, Limits},
    encoder::{TiffEncoder, colortype::Gray32Float},
    tags::Tag,
};
use wasm_bindgen::JsError;

/// As in `npy.js`. Input and result must fit in wasm32's memory beside the file.
const MAX_VOXELS: u64 = 1 << 27;

/// The number behind `key`, in ImageJ's description or OME's.
fn stated(description: &str, key: &str) -> Option<usize> {
    description.split_once(key)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub fn read(bytes: &[u8]) -> Result<Array3<f32>, JsError> {
    let refusal = |cause: &str| JsError::new(&format!("{cause}; the command line reads such files"));
    let mut limits = Limits::default();
    (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (1 << 30, 1 << 30);
    let mut decoder = Decoder::new(Cursor::new(bytes))?.with_limits(limits);
    let description = decoder.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
    let counts = ["\nchannels=", "\nframes=", " SizeC=\"", " SizeT=\""].map(|key| stated(&description, key));
    // tifffile's own description gives the whole shape.
    let shape = description.strip_prefix("{\"shape\": [").and_then(|rest| rest.split_once(']')).unwrap_or_default().0;
    let sides: Vec<usize> = shape.split(", ").filter_map(|side| side.parse().ok()).filter(|&side| side > 1).collect();
    if counts.into_iter().any(|count| count > Some(1)) || sides.len() > 3 {
        return Err(refusal("it has several channels or time points"));
    }
    let ((columns, rows), mut values, mut slices) = (decoder.dimensions()?, Vec::new(), 0);
    loop {
        if decoder.dimensions()? != (columns, rows)
            || !matches!(decoder.colortype()?, ColorType::Gray(8 | 16 | 32 | 64))
        {
            return Err(refusal("its pages are not all grey, in whole bytes, and of one size"));
        }
        // The decoder would invert the values.
        if decoder.find_tag_unsigned::<u16>(Tag::PhotometricInterpretation)? == Some(0) {
            return Err(refusal("its zero is white"));
        }
        if values.len() as u64 + u64::from(columns) * u64::from(rows) > MAX_VOXELS {
            return Err(refusal("it has more than 512³ voxels"));
        }
        values.try_reserve(columns as usize * rows as usize).map_err(|_| refusal("this tab has no room for it"))?;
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
            break;
        }
        decoder.next_image()?;
    }
    let described = sides.iter().fold(1, |count: usize, &side| count.saturating_mul(side));
    if stated(&description, "\nimages=") > Some(slices) || described > values.len() {
        return Err(refusal("not all of its slices have a page of their own"));
    }
    values.shrink_to_fit();
    Ok(Array3::from_shape_vec((slices, rows as usize, columns as usize), values)?)
}

pub fn write(volume: &Array3<f32>) -> Result<Vec<u8>, JsError> {
    let (mut file, (_, rows, columns)) = (Cursor::new(Vec::new()), volume.dim());
    let mut encoder = TiffEncoder::new(&mut file)?;
    for page in volume.outer_iter() {
        encoder.write_image::<Gray32Float>(columns as u32, rows as u32, &Vec::from_iter(page.iter().copied()))?;
    }
    Ok(file.into_inner())
}
