//! PNG, a row at a time: one picture, or a folder of them.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
    sync::Mutex,
};

use png::{BitDepth, ColorType, Decoder, DecodingError, Limits, Reader};

use super::{
    Access, Format, Header, Input, ReadOptions, WriteOptions,
    convert::BIG_ENDIAN,
    pieces::{self, CODEC_BYTES, Joined, Piece, Pieces, undecodable},
    slabs::for_each_slab,
    threads::{share, threads_within},
    tiff::unpack,
};
use crate::{
    DType, Size, Source,
    error::{Error, Result, ensure, err, lock},
    volume::{RawVolume, show_shape, swap_bytes},
};

pub(super) const MAGIC: &[u8] = b"\x89PNG";
const COLOURS: [ColorType; 4] = [ColorType::Grayscale, ColorType::GrayscaleAlpha, ColorType::Rgb, ColorType::Rgba];

struct Picture {
    reader: Reader<BufReader<File>>,
    header: Header,
    /// The samples of each index: one if all the colours are grey, or else three.
    palette: Option<Vec<Vec<u8>>>,
}

fn io_error(cause: DecodingError) -> io::Error {
    if let DecodingError::IoError(cause) = cause { cause } else { io::Error::other(cause) }
}

impl Picture {
    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        let mut decoder = Decoder::new_with_limits(BufReader::new(file), Limits { bytes: 256 << 20 });
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let reader = decoder.read_info().map_err(|cause| undecodable(io_error(cause)))?;
        let info = reader.info();
        let stored = (info.raw_row_length() as u64).saturating_mul(info.height.into());
        ensure!(
            stored / 1032 <= length,
            InvalidData,
            "it is truncated or damaged: {length} bytes cannot unpack to the {stored} that its header calls for"
        );
        let palette = (info.color_type == ColorType::Indexed).then(|| {
            let colours = info.palette.as_deref().unwrap_or_default().chunks_exact(3);
            let grey = colours.clone().all(|colour| colour == [colour[0]; 3]);
            colours.map(|colour| colour[..if grey { 1 } else { 3 }].to_vec()).collect::<Vec<_>>()
        });
        let samples = palette.as_ref().and_then(|palette| palette.first()).map_or(info.color_type.samples(), Vec::len);
        let axes = [('Y', info.height as usize), ('X', info.width as usize), ('C', samples)];
        let dtype = if info.bit_depth == BitDepth::Sixteen { DType::U16 } else { DType::U8 };
        let header = Header::labelled(axes.into_iter().take(if samples > 1 { 3 } else { 2 }), dtype);
        Ok(Self { reader, header, palette })
    }

    /// What decoding it takes. An interlaced picture has no whole row until its last pass.
    fn buffer_bytes(&self) -> u64 {
        let info = self.reader.info();
        info.raw_row_length() as u64 * if info.interlaced { info.height.into() } else { 8 }
    }

    fn into_rows(self) -> Result<pieces::Stream> {
        let Self { mut reader, header, palette } = self;
        let info = reader.info();
        let (bits, stored_bytes) = (info.bit_depth as usize, info.raw_row_length() - 1);
        let (height, width) = (header.shape[0], header.shape[1]);
        let mut whole = vec![0; if info.interlaced { stored_bytes * height } else { 0 }];
        if !whole.is_empty() {
            reader.next_frame(&mut whole).map_err(|cause| undecodable(io_error(cause)))?;
        }
        let mut numbers = 0..height;
        Ok(pieces::rows(move |row| {
            let Some(number) = numbers.next() else { return Ok(()) };
            let stored = match whole.chunks(stored_bytes).nth(number) {
                Some(stored) => stored,
                None => reader.next_row().map_err(io_error)?.ok_or(io::ErrorKind::UnexpectedEof)?.data(),
            };
            if bits < 8 {
                row.resize(width, 0);
                unpack(stored, bits, row, 1);
            } else {
                row.extend_from_slice(stored);
            }
            if let Some(palette) = &palette {
                for index in std::mem::take(row) {
                    row.extend(palette.get(usize::from(index)).ok_or_else(|| io::Error::other("no such colour"))?);
                }
            }
            // The last checksum comes behind the last row.
            if numbers.is_empty() && whole.is_empty() {
                reader.next_row().map_err(io_error)?;
            }
            Ok(())
        }))
    }
}

struct Pictures {
    files: Vec<PathBuf>,
    header: Header,
    buffer_bytes: u64,
}

impl Pieces for Pictures {
    fn open(&self, index: usize) -> Result<Piece> {
        let picture = Picture::open(&self.files[index])?;
        ensure!(picture.header == self.header, InvalidData, "it changed while it was being read");
        ensure!(
            !picture.reader.info().interlaced || picture.buffer_bytes() <= self.buffer_bytes.max(CODEC_BYTES),
            BudgetTooSmall,
            [host_memory],
            "it is interlaced, so all its {} must fit the reader's share of memory; allow more memory",
            Size::from(picture.buffer_bytes())
        );
        Ok(Piece::Decoded(picture.into_rows()?, 0))
    }

    fn name(&self, index: usize) -> Option<String> {
        (self.files.len() > 1).then(|| self.files[index].display().to_string())
    }
}

/// `name` is the one file, or the folder that has them all.
pub(super) fn open(name: &Path, files: Vec<PathBuf>, options: &ReadOptions) -> Result<Input> {
    let (mut slice, mut most, single) = (None::<Header>, 0, files == [name]);
    for path in &files {
        let picture = Picture::open(path).map_err(|error| if single { error } else { error.about(path.display()) })?;
        let first = slice.get_or_insert_with(|| picture.header.clone());
        let [this, others] = [&picture.header, first].map(|of| format!("{} {}", show_shape(&of.shape), of.dtype));
        ensure!(this == others, InvalidData, "{} is {this}, but the slices before it are {others}", path.display());
        most = most.max(picture.buffer_bytes());
    }
    let slice = slice.ok_or_else(|| err!(InvalidData, "there are no slices"))?;
    let own = slice.axes.iter().flat_map(|axes| axes.as_str().chars()).zip(slice.shape.iter().copied());
    let header = Header::labelled((files.len() > 1).then_some(('Z', files.len())).into_iter().chain(own), slice.dtype);
    header.bytes()?;
    let (access, threads) = match files.len() {
        1 => (Access::InOrder, 1),
        _ => (Access::Slices, options.threads_of(most + CODEC_BYTES)),
    };
    let slice_bytes = slice.bytes()?;
    let voxels =
        Joined::new(Pictures { files, header: slice, buffer_bytes: options.buffer_bytes }, slice_bytes, threads);
    let source = Box::new(RawVolume::new(voxels, name.display(), &header.shape, header.dtype, 0, !BIG_ENDIAN));
    Ok(Input {
        header,
        format: if single { Format::Png } else { Format::PngSlices },
        access,
        source,
        companions: Vec::new(),
    })
}

/// The height, the width and the colours of a picture, which a `stack` has for each of its first axis.
pub(super) fn form(header: &Header, stack: bool) -> Result<(u32, u32, ColorType)> {
    ensure!(
        matches!(header.dtype, DType::U8 | DType::U16),
        InvalidArgument,
        [dtype],
        "PNG cannot hold {}; write .tif, or choose 8 or 16 unsigned bits, which rounds and does not rescale",
        header.dtype
    );
    let coloured = header.axes.as_ref().is_some_and(|axes| axes.as_str().ends_with(['C', 'S']));
    let mut sides = &header.shape[usize::from(stack)..];
    while sides.len() > 2 + usize::from(coloured) && sides[0] == 1 {
        sides = &sides[1..];
    }
    match *sides {
        [_, _] if stack && coloured => {
            Err(err!(InvalidArgument, "one picture in colour is no stack; end the name in .png, with no /"))
        }
        [height @ ..0x8000_0000, width @ ..0x8000_0000] => Ok((height as u32, width as u32, COLOURS[0])),
        [height @ ..0x8000_0000, width @ ..0x8000_0000, samples @ 1..=4] if coloured => {
            Ok((height as u32, width as u32, COLOURS[samples - 1]))
        }
        _ => Err(err!(
            InvalidArgument,
            "a PNG holds one picture, with up to four colours last, and not {}; write .tif, or NAME.png/ for a folder",
            show_shape(sides)
        )),
    }
}

/// Writes a picture to each of `paths`: one for each of a stack's first axis, or else just one.
pub(super) fn encode(
    paths: &[PathBuf],
    stack: bool,
    name: &Path,
    header: &Header,
    source: &mut dyn Source,
    encoding: WriteOptions<'_>,
) -> Result<()> {
    let (height, width, colour) = form(header, stack)?;
    let row_bytes = u64::from(width) * (colour.samples() * header.dtype.bytes()) as u64;
    let threads = threads_within(encoding.buffer_bytes / 2, CODEC_BYTES + 4 * row_bytes, encoding.threads);
    let (source, slab_bytes) = (Mutex::new(source), encoding.buffer_bytes / 2 / threads as u64);
    let write = |index: usize, tick: &mut dyn FnMut(f64) -> Result<()>| {
        let unwritten = |cause: io::Error| Error::file("write", name, cause);
        let mut file = BufWriter::new(File::create(&paths[index]).map_err(unwritten)?);
        let mut encoder = ::png::Encoder::new(&mut file, width, height);
        encoder.set_color(colour);
        encoder.set_depth(if header.dtype == DType::U16 { BitDepth::Sixteen } else { BitDepth::Eight });
        encoder.set_deflate_compression(::png::DeflateCompression::Level(3));
        let mut writer = encoder.write_header().map_err(|cause| unwritten(cause.into()))?;
        let mut rows = writer.stream_writer_with_size(1 << 16).map_err(|cause| unwritten(cause.into()))?;
        let mut done = 0.0;
        for_each_slab(&header.shape[usize::from(stack)..], header.dtype, slab_bytes, |region, samples| {
            let region: Vec<_> = stack.then_some(index..index + 1).into_iter().chain(region.iter().cloned()).collect();
            lock(&source).read(&region, samples)?;
            swap_bytes(samples.as_bytes_mut(), if BIG_ENDIAN { 1 } else { header.dtype.bytes() });
            rows.write_all(samples.as_bytes()).map_err(unwritten)?;
            done += samples.as_bytes().len() as f64;
            tick(done / row_bytes as f64 / f64::from(height))
        })?;
        rows.finish().and_then(|()| writer.finish()).map_err(|cause| unwritten(cause.into()))?;
        file.flush().map_err(unwritten)
    };
    if !stack {
        return write(0, encoding.tick);
    }
    for first in (0..paths.len()).step_by(threads) {
        let end = paths.len().min(first + threads);
        share(threads, first..end, |index| write(index, &mut |_| Ok(())))?;
        (encoding.tick)(end as f64 / paths.len() as f64)?;
    }
    Ok(())
}
