//! Writes uncompressed TIFF: all the samples as one array, then a directory for each page. That
//! lets regions arrive in any order. Past 4 GB it is BigTIFF, except that a stack for ImageJ is as
//! ImageJ itself writes it: one directory, and then all the samples.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use super::{
    description,
    directory::{kind, tag},
};
use crate::{
    error::{Error, Result, ensure},
    formats::{Header, disk},
    volume::{RawVolume, show_shape},
};

const DATA_START: u64 = 16;
/// Where the samples start if the only directory comes before them.
const IMAGEJ_DATA_START: u64 = 4096;
const CLASSIC_BYTES: u64 = u32::MAX as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Container {
    Classic,
    Big,
    ImageJ,
}

/// How many of the last axes make up a page. Channels that come last are interleaved samples.
pub(crate) fn page_rank(header: &Header) -> usize {
    let interleaved = header.axes.as_ref().is_some_and(|axes| axes.as_str().ends_with(['C', 'S']));
    match header.shape[..] {
        [.., _, _, 2..=0xffff] if interleaved => 3,
        _ => header.shape.len().min(2),
    }
}

struct Pages {
    count: u64,
    height: u64,
    width: u64,
    samples: u64,
    bytes: u64,
    description: String,
    container: Container,
}

struct Entry {
    tag: u16,
    kind: u16,
    count: usize,
    value: Vec<u8>,
}

impl Entry {
    fn new<T: bytemuck::Pod>(tag: u16, kind: u16, values: &[T]) -> Self {
        Self { tag, kind, count: values.len(), value: bytemuck::cast_slice(values).into() }
    }
}

pub(crate) fn check(header: &Header, ome: bool) -> Result<()> {
    pages(header, ome).map(drop)
}

pub(crate) fn create(path: &Path, name: &Path, header: &Header, ome: bool) -> Result<RawVolume<File>> {
    let pages = pages(header, ome)?;
    let file = disk::open_kept(path).map_err(|cause| Error::file("write", name, cause))?;
    let start = lay_out(&file, header, &pages).map_err(|cause| Error::file("write", name, cause))?;
    Ok(RawVolume::new(file, name.display(), &header.shape, header.dtype, start, false))
}

/// The samples of a file of one page that [`create`] made.
pub(crate) fn samples(file: File, name: &Path, header: &Header) -> RawVolume<File> {
    RawVolume::new(file, name.display(), &header.shape, header.dtype, DATA_START, false)
}

fn pages(header: &Header, ome: bool) -> Result<Pages> {
    let (outer, page) = header.shape.split_at(header.shape.len() - page_rank(header));
    let [height, width, samples] = match *page {
        [height, width, samples] => [height, width, samples],
        [height, width] => [height, width, 1],
        _ => [1, page.iter().product(), 1],
    }
    .map(|side| side as u64);
    ensure!(
        height.max(width) <= u32::MAX.into(),
        InvalidArgument,
        "a TIFF page cannot be {}; write a .npy file",
        show_shape(page)
    );
    let count: u64 = outer.iter().map(|&side| side as u64).product();
    let (rank, bytes) = (page_rank(header), header.bytes()? / count);
    let imagej = description::imagej(header, rank).filter(|text| !ome && text.len() < 2048);
    let one_directory = imagej.is_some() && count > 1 && bytes <= CLASSIC_BYTES / 2;
    let description = match imagej {
        Some(text) => text,
        None if ome => description::ome(header, rank)?,
        None => description::shaped(header, rank),
    } + "\0";
    let container = match count * (bytes + 512 + 8 * samples) + description.len() as u64 {
        ..CLASSIC_BYTES => Container::Classic,
        _ if one_directory => Container::ImageJ,
        _ => Container::Big,
    };
    Ok(Pages { count, height, width, samples, bytes, description, container })
}

/// Returns where the samples start.
fn lay_out(file: &File, header: &Header, pages: &Pages) -> io::Result<u64> {
    let (big, description, all_bytes) =
        (pages.container == Container::Big, &pages.description, pages.count * pages.bytes);
    let (start, mut at, directories) = match pages.container {
        Container::ImageJ => (IMAGEJ_DATA_START, 8, 1),
        _ => (DATA_START, (DATA_START + all_bytes).next_multiple_of(8), pages.count),
    };
    // A draft never shrinks, or a run that was killed here would find it cut short.
    file.set_len(file.metadata()?.len().max(start + all_bytes))?;
    let word = |number: u64| if big { number.to_ne_bytes().to_vec() } else { (number as u32).to_ne_bytes().to_vec() };

    let mut out = BufWriter::new(file);
    out.write_all(if cfg!(target_endian = "little") { b"II" } else { b"MM" })?;
    out.write_all(bytemuck::cast_slice::<u16, u8>(if big { &[43, 8, 0] } else { &[42] }))?;
    out.write_all(&word(at))?;
    out.seek(SeekFrom::Start(at))?;
    for page in 0..directories {
        let offset = |tag, number| Entry {
            tag,
            kind: if big { kind::LONG8 } else { kind::LONG },
            count: 1,
            value: word(number),
        };
        let mut entries = common_entries(header, pages);
        entries.extend([offset(tag::STRIP_OFFSETS, start + page * pages.bytes), offset(tag::STRIP_BYTES, pages.bytes)]);
        entries.extend((page == 0).then(|| Entry::new(tag::DESCRIPTION, kind::ASCII, description.as_bytes())));
        entries.sort_by_key(|entry| entry.tag);

        // Values too long for their entry follow the table.
        let mut table = if big { word(entries.len() as u64) } else { (entries.len() as u16).to_ne_bytes().to_vec() };
        let word_bytes = word(0).len();
        let values_at = at + (table.len() + entries.len() * (4 + 2 * word_bytes) + word_bytes) as u64;
        let mut values = Vec::new();
        for Entry { tag, kind, count, mut value } in entries {
            if value.len() > word_bytes {
                let place = word(values_at + values.len() as u64);
                values.append(&mut std::mem::replace(&mut value, place));
                values.resize(values.len().next_multiple_of(2), 0);
            }
            value.resize(word_bytes, 0);
            table.extend([&tag.to_ne_bytes()[..], &kind.to_ne_bytes(), &word(count as u64), &value].concat());
        }
        at = values_at + values.len() as u64;
        out.write_all(&[table, word(if page + 1 < directories { at } else { 0 }), values].concat())?;
    }
    out.flush().map(|()| start)
}

fn common_entries(header: &Header, pages: &Pages) -> Vec<Entry> {
    let long = |tag, number: u64| Entry::new(tag, kind::LONG, &[number as u32]);
    let shorts = |tag, number: u64, count: u64| Entry::new(tag, kind::SHORT, &vec![number as u16; count as usize]);
    let colour = matches!(pages.samples, 3 | 4);
    let format = 1 + "uif".find(header.dtype.family()).unwrap_or(0) as u64;
    let mut entries = vec![
        long(tag::WIDTH, pages.width),
        long(tag::HEIGHT, pages.height),
        long(tag::ROWS_PER_STRIP, pages.height),
        shorts(tag::BITS, 8 * header.dtype.bytes() as u64, pages.samples),
        shorts(tag::SAMPLE_FORMAT, format, pages.samples),
        shorts(tag::SAMPLES, pages.samples, 1),
        shorts(tag::COMPRESSION, 1, 1),
        shorts(tag::PHOTOMETRIC, if colour { 2 } else { 1 }, 1),
        shorts(tag::RESOLUTION_UNIT, 1, 1),
    ];
    let extra = pages.samples - if colour { 3 } else { 1 };
    entries.extend((extra > 0).then(|| shorts(tag::EXTRA_SAMPLES, 0, extra)));
    let sizes = header.spacing.iter().flatten().rev().copied().chain([1.0; 2]);
    for (tag, size) in [tag::X_RESOLUTION, tag::Y_RESOLUTION].into_iter().zip(sizes) {
        // Pixels over units. The smaller is rounded first, so that the error falls on the one with nine digits.
        let smaller = (size.min(1.0 / size) * 1e9).round().max(1.0);
        let parts = if size < 1.0 { [smaller / size, smaller] } else { [smaller, smaller * size] };
        let [pixels, units] = parts.map(|part| part.round() as u32);
        entries.push(Entry { count: 1, ..Entry::new(tag, kind::RATIONAL, &[pixels, units]) });
    }
    entries
}

#[cfg(test)]
mod tests {
    use ::tiff::decoder::{Decoder, DecodingResult};

    use super::*;
    use crate::{DType, Samples, Sink};

    #[test]
    fn another_reader_takes_the_bigtiff_layout() {
        let header = Header::bare(vec![3, 2, 5], DType::U16);
        let file = tempfile::NamedTempFile::new().unwrap();
        lay_out(file.as_file(), &header, &Pages { container: Container::Big, ..pages(&header, false).unwrap() })
            .unwrap();
        let mut values = Samples::new(DType::U16, 30).unwrap();
        values.as_mut_slice().unwrap().iter_mut().zip(0u16..).for_each(|(value, index)| *value = index);
        samples(file.reopen().unwrap(), file.path(), &header).write(&[0..3, 0..2, 0..5], &values).unwrap();

        assert_eq!(std::fs::read(file.path()).unwrap()[2], 43);
        let mut decoder = Decoder::new(file.reopen().unwrap()).unwrap();
        decoder.seek_to_image(2).unwrap();
        assert!(matches!(decoder.read_image().unwrap(), DecodingResult::U16(page) if page == Vec::from_iter(20..30)));
        assert_eq!(crate::formats::open(file.path(), &Default::default()).unwrap().header.shape, header.shape);
    }
}
