//! Strips and tiles that are pictures of their own: JPEG of several kinds, and PNG.

use std::io::{self, BufReader, Cursor, Read};

use super::{coding::Picture, directory::tag, page::Page};
use crate::{
    formats::{
        jpeg::{form::Form, lossless, whole},
        pieces::Stream,
    },
    volume::swap_bytes,
};

/// The memory that decoding one strip or tile takes, beyond that of a few rows.
pub(super) fn decoder_bytes(picture: Picture, page: &Page) -> u64 {
    let samples = (page.chunk_height as u64).saturating_mul((page.chunk_width * page.form.samples) as u64);
    let packed = page.lengths.iter().copied().max().unwrap_or(0);
    match picture {
        Picture::LosslessJpeg => 0,
        Picture::Png => samples.saturating_mul(page.form.dtype.bytes() as u64).saturating_add(packed),
        Picture::JpegLs | Picture::Jpeg2000 => samples.saturating_mul(whole::SAMPLE_BYTES).saturating_add(packed),
    }
}

/// Gives little-endian samples of the page's type.
pub(super) fn decode(picture: Picture, page: &Page, chunk: usize, mut packed: Stream) -> io::Result<Stream> {
    // A tile is always whole, and the last strip is not.
    let rows = if page.is_tiled { page.chunk_height } else { page.rows_in(chunk) };
    let form = Form { rows, columns: page.chunk_width, samples: page.form.samples, dtype: page.form.dtype };
    let decode = match picture {
        Picture::LosslessJpeg => {
            // The tables that all the strips share are a stream of their own, whose end marker must go.
            let mut tables = page.directory.bytes(tag::JPEG_TABLES).map_err(io::Error::other)?;
            tables.truncate(tables.len().saturating_sub(2));
            return lossless::decode(BufReader::new(Box::new(Cursor::new(tables).chain(packed))), form);
        }
        Picture::JpegLs => whole::jpeg_ls,
        Picture::Jpeg2000 => whole::jpeg_2000,
        Picture::Png => png,
    };
    let mut bytes = Vec::new();
    packed.read_to_end(&mut bytes)?;
    Ok(Box::new(Cursor::new(decode(&bytes, form)?)))
}

fn png(bytes: &[u8], form: Form) -> io::Result<Vec<u8>> {
    let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info()?;
    let info = reader.info();
    let found = (info.height as usize, info.width as usize, info.color_type.samples(), info.bit_depth as usize);
    if found != (form.rows, form.columns, form.samples, 8 * form.dtype.bytes()) {
        return Err(io::Error::other("a PNG picture has another size or type than the file gives"));
    }
    let mut samples = vec![0; form.bytes() as usize];
    reader.next_frame(&mut samples)?;
    swap_bytes(&mut samples, form.dtype.bytes());
    Ok(samples)
}
