//! The codings whose decoders take a whole frame at a time. Both give little-endian samples.

use std::io;

use hayro_jpeg2000::{DecodeSettings, DecoderContext, Image};

use super::form::Form;

/// What either decoder may need for each sample of a frame.
pub(in crate::formats) const SAMPLE_BYTES: u64 = 24;
/// The markers that open a JPEG 2000 codestream.
pub(in crate::formats) const CODESTREAM: [u8; 4] = [0xff, 0x4f, 0xff, 0x51];

fn bytes(samples: impl Iterator<Item = i32>, form: Form) -> Vec<u8> {
    samples.flat_map(|sample| sample.to_le_bytes().into_iter().take(form.dtype.bytes())).collect()
}

pub(in crate::formats) fn jpeg_ls(frame: &[u8], form: Form) -> io::Result<Vec<u8>> {
    let (samples, ..) = jpegls::decode(frame, form.columns as u32, form.rows as u32).map_err(io::Error::other)?;
    Ok(bytes(samples.into_iter().map(i32::from), form))
}

pub(in crate::formats) fn jpeg_2000(frame: &[u8], form: Form) -> io::Result<Vec<u8>> {
    // Some writers wrap the codestream in a JP2 file.
    let frame = &frame[frame.windows(4).position(|markers| markers == CODESTREAM).unwrap_or(0)..];
    let mismatch = || io::Error::other("a JPEG 2000 frame has another size than the file gives");
    let (components, kind) = match frame.get(40..43) {
        Some(&[high, low, kind]) => (usize::from(u16::from_be_bytes([high, low])), kind),
        _ => return Err(io::ErrorKind::UnexpectedEof.into()),
    };
    let settings = DecodeSettings { strict: true, ..DecodeSettings::default() };
    let (image, pixels) = (Image::new(frame, &settings).map_err(io::Error::other)?, form.rows * form.columns);
    if (image.height() as usize, image.width() as usize, components) != (form.rows, form.columns, form.samples) {
        return Err(mismatch());
    }
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(io::Error::other)?;
    let planes = decoded.components();
    if planes.len() != form.samples
        || planes.iter().any(|plane| plane.samples().len() != pixels || plane.bit_depth() > 16)
    {
        return Err(mismatch());
    }
    // The decoder shifts signed samples up, as if they were unsigned.
    let count = 1 << planes[0].bit_depth();
    let shift = if kind & 0x80 == 0 { 0 } else { count / 2 };
    let samples = (0..pixels).flat_map(|pixel| planes.iter().map(move |plane| plane.samples()[pixel]));
    Ok(bytes(samples.map(|sample| (sample.round() as i32).clamp(0, count - 1) - shift), form))
}
