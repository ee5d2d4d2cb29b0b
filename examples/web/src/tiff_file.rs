//! Decodes and encodes the pages of a TIFF file. `tiff.js` interprets what the file says about them.

use std::io::{self, Cursor};

use tiff::{
    ColorType, TiffError, TiffResult, TiffUnsupportedError,
    decoder::{ChunkType, Decoder, DecodingResult, Limits, ifd::Value},
    encoder::{
        Rational, TiffEncoder,
        colortype::{self, Gray32Float, RGB32Float, RGBA32Float},
    },
    tags::{
        CompressionMethod, ExtraSamples, PhotometricInterpretation, PlanarConfiguration, ResolutionUnit, Tag, Type,
        ValueBuffer,
    },
};
use wasm_bindgen::prelude::*;

use crate::Volume;

type Reader<'a> = Decoder<Cursor<&'a [u8]>>;

/// The resolution tags. Along x and along y, a fraction gives the number of pixels in one unit.
#[wasm_bindgen]
#[derive(Clone, Copy)]
pub struct Resolution {
    pub x_pixels: u32,
    pub x_units: u32,
    pub y_pixels: u32,
    pub y_units: u32,
    /// TIFF's code: 1 for none, 2 for the inch and 3 for the centimetre.
    pub unit: u16,
}

#[wasm_bindgen]
impl Resolution {
    #[wasm_bindgen(constructor)]
    pub fn new(x_pixels: u32, x_units: u32, y_pixels: u32, y_units: u32, unit: u16) -> Self {
        Self { x_pixels, x_units, y_pixels, y_units, unit }
    }
}

#[wasm_bindgen(getter_with_clone)]
pub struct TiffPages {
    values: Vec<f32>,
    /// Pages, rows, columns and channels.
    pub shape: Vec<usize>,
    /// The type of the samples in the file, by NumPy's name.
    pub dtype: String,
    /// The first page's, as bytes, since writers differ in their encoding.
    pub description: Vec<u8>,
    pub resolution: Option<Resolution>,
    /// The offset and then the length of each strip or tile that is compressed with deflate.
    pub deflated_chunks: Vec<u32>,
}

#[wasm_bindgen]
impl TiffPages {
    pub fn into_values(self) -> Vec<f32> {
        self.values
    }
}

/// Why a file cannot be read.
enum Failure {
    CutShort,
    Damaged,
    /// This need not be damage: the decoder also fails on some sound files with LZW tiles.
    Undecodable,
    /// The file is sound, and this says what the page cannot handle in it.
    Unsupported(&'static str),
}

const ODD_SAMPLES: Failure = Failure::Unsupported("its pixels are not grey or interleaved RGB, in whole bytes");

impl From<TiffError> for Failure {
    fn from(error: TiffError) -> Self {
        match error {
            TiffError::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Self::CutShort,
            TiffError::UnsupportedError(
                TiffUnsupportedError::UnknownCompressionMethod | TiffUnsupportedError::UnsupportedCompressionMethod(_),
            ) => Self::Unsupported("its compression is not deflate, LZW or PackBits"),
            TiffError::UnsupportedError(_) => ODD_SAMPLES,
            _ => Self::Damaged,
        }
    }
}

#[wasm_bindgen]
pub fn decode_tiff(bytes: &[u8], max_samples: usize) -> Result<TiffPages, JsError> {
    decode(bytes, max_samples).map_err(|failure| {
        JsError::new(&match failure {
            Failure::CutShort => "it is cut short or damaged; copy or save it again".into(),
            Failure::Damaged => "it is damaged; copy or save it again".into(),
            Failure::Undecodable => {
                "its pixels cannot be decoded, so it may be damaged; copy it again, or try the command line".into()
            }
            Failure::Unsupported(cause) => format!("{cause}; use the command line"),
        })
    })
}

fn decode(bytes: &[u8], max_samples: usize) -> Result<TiffPages, Failure> {
    let mut limits = Limits::default();
    (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (1 << 30, 1 << 30);
    let mut reader = Decoder::new(Cursor::new(bytes))?.with_limits(limits);
    let mut description = ValueBuffer::empty(Type::ASCII);
    reader.image_ifd().find_tag_buf(Tag::ImageDescription, &mut description)?;
    let (resolution, first_shape) = (resolution(&mut reader), page_shape(&mut reader)?);
    let page_len = first_shape.into_iter().fold(1, usize::saturating_mul);

    let (mut values, mut deflated_chunks, mut dtype, mut pages) = (Vec::new(), Vec::new(), None, 0);
    loop {
        if page_shape(&mut reader)? != first_shape {
            return Err(Failure::Unsupported("its pages differ in size or in colour"));
        }
        if page_len > max_samples - values.len() {
            return Err(Failure::Unsupported("it has more than 512³ samples"));
        }
        values.try_reserve(page_len).map_err(|_| Failure::Unsupported("this tab has no room for it"))?;
        let page_dtype = append(read_page(&mut reader, bytes.len())?, &mut values);
        if *dtype.get_or_insert(page_dtype) != page_dtype {
            return Err(Failure::Unsupported("its pages differ in the type of their samples"));
        }
        if is_deflated(&mut reader)? {
            deflated_chunks.extend(chunks(&mut reader)?.into_flattened());
        }
        pages += 1;
        if !reader.more_images() {
            let (shape, description) = ([&[pages], &first_shape[..]].concat(), description.as_bytes().into());
            return Ok(TiffPages { values, shape, dtype: page_dtype.into(), description, resolution, deflated_chunks });
        }
        reader.next_image()?;
    }
}

/// The rows, columns and channels of the current page, if it is of a kind that can be read.
fn page_shape(reader: &mut Reader) -> Result<[usize; 3], Failure> {
    // The decoder would invert the values.
    let interpretation = reader.find_tag_unsigned(Tag::PhotometricInterpretation)?;
    if interpretation == Some(PhotometricInterpretation::WhiteIsZero.to_u16()) {
        return Err(Failure::Unsupported("its zero is white"));
    }
    let is_planar = reader.find_tag_unsigned(Tag::PlanarConfiguration)? == Some(PlanarConfiguration::Planar.to_u16());
    let channels = match (reader.colortype()?, reader.find_tag_unsigned::<u16>(Tag::SamplesPerPixel)?) {
        (ColorType::Gray(8 | 16 | 32 | 64), _) => 1,
        (ColorType::RGB(8 | 16 | 32 | 64), Some(3)) if !is_planar => 3,
        (ColorType::RGBA(8 | 16 | 32 | 64), Some(4)) if !is_planar => 4,
        _ => return Err(ODD_SAMPLES),
    };
    let (columns, rows) = reader.dimensions()?;
    Ok([rows as usize, columns as usize, channels])
}

/// Appends a page as floats, and returns the name of the type that it had.
fn append(page: DecodingResult, values: &mut Vec<f32>) -> &'static str {
    macro_rules! convert {
        ($samples:ident, $name:literal, $to_float:expr) => {{
            values.extend($samples.into_iter().map($to_float));
            $name
        }};
    }
    match page {
        DecodingResult::U8(samples) => convert!(samples, "uint8", f32::from),
        DecodingResult::U16(samples) => convert!(samples, "uint16", f32::from),
        DecodingResult::U32(samples) => convert!(samples, "uint32", |value| value as f32),
        DecodingResult::U64(samples) => convert!(samples, "uint64", |value| value as f32),
        DecodingResult::I8(samples) => convert!(samples, "int8", f32::from),
        DecodingResult::I16(samples) => convert!(samples, "int16", f32::from),
        DecodingResult::I32(samples) => convert!(samples, "int32", |value| value as f32),
        DecodingResult::I64(samples) => convert!(samples, "int64", |value| value as f32),
        DecodingResult::F16(samples) => convert!(samples, "float16", f32::from),
        DecodingResult::F32(samples) => convert!(samples, "float32", f32::from),
        DecodingResult::F64(samples) => convert!(samples, "float64", |value| value as f32),
    }
}

fn read_page(reader: &mut Reader, file_len: usize) -> Result<DecodingResult, Failure> {
    match reader.read_image() {
        Ok(page) => Ok(page),
        Err(error @ TiffError::UnsupportedError(_)) => Err(error.into()),
        Err(_) => {
            let is_whole = chunks(reader)?.iter().all(|&[offset, len]| offset.saturating_add(len) as usize <= file_len);
            Err(if is_whole { Failure::Undecodable } else { Failure::CutShort })
        }
    }
}

/// The offset and the length of each strip or tile of the current page.
fn chunks(reader: &mut Reader) -> TiffResult<Vec<[u32; 2]>> {
    let (offsets, lengths) = match reader.get_chunk_type() {
        ChunkType::Strip => (Tag::StripOffsets, Tag::StripByteCounts),
        ChunkType::Tile => (Tag::TileOffsets, Tag::TileByteCounts),
    };
    let (offsets, lengths) = (reader.get_tag_u32_vec(offsets)?, reader.get_tag_u32_vec(lengths)?);
    Ok(offsets.into_iter().zip(lengths).map(Into::into).collect())
}

fn is_deflated(reader: &mut Reader) -> TiffResult<bool> {
    let compression = reader.find_tag_unsigned(Tag::Compression)?.and_then(CompressionMethod::from_u16);
    Ok(matches!(compression, Some(CompressionMethod::Deflate | CompressionMethod::OldDeflate)))
}

fn resolution(reader: &mut Reader) -> Option<Resolution> {
    let Ok(Value::Rational(x_pixels, x_units)) = reader.get_tag(Tag::XResolution) else { return None };
    let Ok(Value::Rational(y_pixels, y_units)) = reader.get_tag(Tag::YResolution) else { return None };
    let unit = reader.find_tag_unsigned(Tag::ResolutionUnit).ok()?.unwrap_or(ResolutionUnit::Inch.to_u16());
    let is_usable = ![x_pixels, x_units, y_pixels, y_units].contains(&0);
    is_usable.then_some(Resolution { x_pixels, x_units, y_pixels, y_units, unit })
}

/// Writes a page for each slice. The description must be ASCII, and is left out if it is empty.
#[wasm_bindgen]
pub fn encode_tiff(volume: &Volume, description: &str, resolution: &Resolution) -> Result<Vec<u8>, JsError> {
    Ok(match volume.values.dim().3 {
        1 => encode::<Gray32Float>(volume, description, resolution),
        3 => encode::<RGB32Float>(volume, description, resolution),
        _ => encode::<RGBA32Float>(volume, description, resolution),
    }?)
}

fn encode<Pixel: colortype::ColorType<Inner = f32>>(
    volume: &Volume,
    description: &str,
    resolution: &Resolution,
) -> TiffResult<Vec<u8>> {
    let (mut file, (slices, rows, columns, channels)) = (Cursor::new(Vec::new()), volume.values.dim());
    let mut encoder = TiffEncoder::new(&mut file)?;
    for z in 0..slices {
        let mut page = encoder.new_image::<Pixel>(columns as u32, rows as u32)?;
        let tags = page.encoder();
        if z == 0 && !description.is_empty() {
            tags.write_tag(Tag::ImageDescription, description)?;
        }
        if channels == 4 {
            tags.write_tag(Tag::ExtraSamples, ExtraSamples::UnassociatedAlpha.to_u16())?;
        }
        tags.write_tag(Tag::XResolution, Rational { n: resolution.x_pixels, d: resolution.x_units })?;
        tags.write_tag(Tag::YResolution, Rational { n: resolution.y_pixels, d: resolution.y_units })?;
        tags.write_tag(Tag::ResolutionUnit, resolution.unit)?;
        page.write_data(&volume.slice(z))?;
    }
    Ok(file.into_inner())
}
