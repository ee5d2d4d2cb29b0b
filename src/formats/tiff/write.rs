//! Writes uncompressed TIFF: all the samples as one array, then a directory for each page. That
//! lets regions arrive in any order. Past 4 GB it is BigTIFF, except that a stack for ImageJ is as
//! ImageJ itself writes it: one directory, and then all the samples.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use super::{
    description::{Dialect, warn_of_imagej},
    directory::{TiffFile, kind, tag},
    entry::Entry,
    output::{Output, page_rank},
};
use crate::{
    error::{Error, Result, ensure, err},
    formats::{Header, disk},
    volume::{RawVolume, show_shape},
};

const DATA_START: u64 = 16;
/// Where the samples start if the only directory comes before them, unless that needs more room.
const IMAGEJ_DATA_START: u64 = 4096;
/// A directory with the entries that every page has is smaller than this, apart from its lists of samples.
const DIRECTORY_BYTES: u64 = 512;
const CLASSIC_BYTES: u64 = u32::MAX as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Container {
    Classic,
    Big,
    ImageJ,
}

struct Pages {
    count: u64,
    bytes: u64,
    dialect: Dialect,
    /// The entries that every page has, and those that only the first has.
    common_entries: Vec<Entry>,
    first_entries: Vec<Entry>,
    container: Container,
}

impl Pages {
    fn data_start(&self) -> u64 {
        match self.container {
            Container::ImageJ => match DIRECTORY_BYTES + entry_bytes(&self.first_entries) {
                ..=IMAGEJ_DATA_START => IMAGEJ_DATA_START,
                // A coarse step keeps the samples in their place when the description changes a little.
                bytes => bytes.next_multiple_of(1 << 20),
            },
            _ => DATA_START,
        }
    }
}

fn entry_bytes(entries: &[Entry]) -> u64 {
    entries.iter().map(|entry| 24 + entry.value.len() as u64).sum()
}

/// Refuses a volume that the file cannot hold, and warns of what ImageJ will not find in it.
pub(crate) fn check(header: &Header, ome: bool) -> Result<()> {
    let (pages, output) = (pages(header, ome)?, Output::new(header));
    pages.dialect.warn_of_dropped_fields(&output);
    let is_big = pages.container == Container::Big;
    if !ome && (is_big || pages.dialect == Dialect::Shaped) {
        warn_of_imagej(&output, is_big);
    }
    Ok(())
}

pub(crate) fn create(path: &Path, name: &Path, header: &Header, ome: bool) -> Result<RawVolume<File>> {
    let mut pages = pages(header, ome)?;
    // A draft that is being resumed has samples already, which must stay where they are.
    match draft_start(path) {
        Some(DATA_START) if pages.container == Container::ImageJ => pages.container = Container::Big,
        Some(start) if start != pages.data_start() => {
            return Err(err!(
                InvalidData,
                "the unfinished {} was laid out by another version of stillvox; finish it with that one, or start \
                 again",
                name.display()
            ));
        }
        _ => {}
    }
    let file = disk::open_kept(path).map_err(|cause| Error::file("write", name, cause))?;
    lay_out(&file, &pages).map_err(|cause| Error::file("write", name, cause))?;
    Ok(RawVolume::new(file, name.display(), &header.shape, header.dtype, pages.data_start(), false))
}

/// Where the samples start in a file that was laid out before.
fn draft_start(path: &Path) -> Option<u64> {
    let file = TiffFile::open(path).ok()?;
    file.directory(file.first_directory).ok()?.number(tag::STRIP_OFFSETS).ok()?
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
    let (output, bytes) = (Output::new(header), header.bytes()? / count);
    let plain_bytes = count.saturating_mul(bytes + DIRECTORY_BYTES + 8 * samples);
    let dialect = if ome { Dialect::Ome } else { Dialect::for_plain_name(&output, plain_bytes >= CLASSIC_BYTES) };
    let first_entries = dialect.first_entries(&output)?;
    let container = match plain_bytes.saturating_add(entry_bytes(&first_entries)) {
        ..CLASSIC_BYTES => Container::Classic,
        _ if dialect == Dialect::ImageJ && count > 1 && bytes <= CLASSIC_BYTES / 2 => Container::ImageJ,
        _ => Container::Big,
    };
    let mut common_entries = sample_entries(header, [height, width, samples]);
    common_entries.extend(dialect.resolution_entries(&output));
    Ok(Pages { count, bytes, dialect, common_entries, first_entries, container })
}

fn lay_out(file: &File, pages: &Pages) -> io::Result<()> {
    let (big, start, all_bytes) = (pages.container == Container::Big, pages.data_start(), pages.count * pages.bytes);
    let (mut at, directories) = match pages.container {
        Container::ImageJ => (8, 1),
        _ => ((start + all_bytes).next_multiple_of(8), pages.count),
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
        let mut entries = pages.common_entries.clone();
        entries.extend([offset(tag::STRIP_OFFSETS, start + page * pages.bytes), offset(tag::STRIP_BYTES, pages.bytes)]);
        entries.extend(pages.first_entries.iter().filter(|_| page == 0).cloned());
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
    out.flush()
}

fn sample_entries(header: &Header, [height, width, samples]: [u64; 3]) -> Vec<Entry> {
    let long = |tag, number: u64| Entry::new(tag, kind::LONG, &[number as u32]);
    let shorts = |tag, number: u64, count: u64| Entry::new(tag, kind::SHORT, &vec![number as u16; count as usize]);
    let colour = matches!(samples, 3 | 4);
    let format = 1 + "uif".find(header.dtype.family()).unwrap_or(0) as u64;
    let mut entries = vec![
        long(tag::WIDTH, width),
        long(tag::HEIGHT, height),
        long(tag::ROWS_PER_STRIP, height),
        shorts(tag::BITS, 8 * header.dtype.bytes() as u64, samples),
        shorts(tag::SAMPLE_FORMAT, format, samples),
        shorts(tag::SAMPLES, samples, 1),
        shorts(tag::COMPRESSION, 1, 1),
        shorts(tag::PHOTOMETRIC, if colour { 2 } else { (!header.extras.is_inverted).into() }, 1),
    ];
    let extra = samples - if colour { 3 } else { 1 };
    entries.extend((extra > 0).then(|| shorts(tag::EXTRA_SAMPLES, 0, extra)));
    entries
}

#[cfg(test)]
mod tests {
    use ::tiff::decoder::{Decoder, DecodingResult};

    use super::*;
    use crate::{DType, Samples, Sink, formats::Channel};

    #[test]
    fn another_reader_takes_the_bigtiff_layout() {
        let header = Header::bare(vec![3, 2, 5], DType::U16);
        let file = tempfile::NamedTempFile::new().unwrap();
        lay_out(file.as_file(), &Pages { container: Container::Big, ..pages(&header, false).unwrap() }).unwrap();
        let mut values = Samples::new(DType::U16, 30).unwrap();
        values.as_mut_slice().unwrap().iter_mut().zip(0u16..).for_each(|(value, index)| *value = index);
        samples(file.reopen().unwrap(), file.path(), &header).write(&[0..3, 0..2, 0..5], &values).unwrap();

        assert_eq!(std::fs::read(file.path()).unwrap()[2], 43);
        let mut decoder = Decoder::new(file.reopen().unwrap()).unwrap();
        decoder.seek_to_image(2).unwrap();
        assert!(matches!(decoder.read_image().unwrap(), DecodingResult::U16(page) if page == Vec::from_iter(20..30)));
        assert_eq!(crate::formats::open(file.path(), &Default::default()).unwrap().header.shape, header.shape);
    }

    #[test]
    #[cfg_attr(not(unix), ignore = "it needs sparse files")]
    fn a_stack_over_4_gb_has_room_for_its_channels_and_a_draft_keeps_its_layout() {
        let folder = tempfile::tempdir().unwrap();
        let mut header = Header::labelled("ZCYX".chars().zip([1100, 2, 1024, 1024]), DType::I16);
        let channel = Channel { name: Some("GFP".into()), colour: Some([0, 255, 0]), range: Some([-5.0, 9.0]) };
        header.extras.channels = vec![channel; 2];
        let path = folder.path().join("new.tif");
        create(&path, &path, &header, false).unwrap().write_bytes(&[0..1, 0..1, 0..1, 0..1024], &[7; 2048]).unwrap();
        assert_eq!(crate::formats::open(&path, &Default::default()).unwrap().header, header);

        let path = folder.path().join("old.tif");
        let as_big = Pages { container: Container::Big, ..pages(&header, false).unwrap() };
        lay_out(&File::create(&path).unwrap(), &as_big).unwrap();
        create(&path, &path, &header, false).unwrap();
        assert_eq!(draft_start(&path), Some(DATA_START));
    }
}
