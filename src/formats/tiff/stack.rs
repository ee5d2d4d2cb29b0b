//! Pages, of one file or of many, as one volume.

use std::{fs::File, ops::Range, path::Path};

use super::{
    calibration::{self, SIGNED_OFFSET},
    coding::Codec,
    decode::PageReader,
    page::{Form, Page},
    pictures,
    place::Place,
};
use crate::{
    DType, Samples, Size, Source,
    error::{Result, ensure, err},
    formats::{Access, Format, Header, Input, ReadOptions, convert::Scale, pieces::CODEC_BYTES, threads::fill_each},
    volume::{RawVolume, check_access, for_each_stretch, region_len},
};

/// Zstandard's usual levels look no further back than this.
const ZSTD_WINDOW_BYTES: u64 = 8 << 20;

pub(super) struct Stack {
    places: Vec<Place>,
    form: Form,
    /// The type of the values once they are calibrated.
    shown: DType,
    coarse: bool,
    /// What decoding a compressed page takes, or zero if none is.
    decoder_bytes: u64,
    /// The most rows in a compressed strip or tile.
    strip_rows: usize,
}

impl Stack {
    /// Checks every page against `first`. Errors name the file of a page unless it is `named`.
    pub fn new(places: Vec<Place>, first: &Page, named: Option<&Path>, options: &ReadOptions) -> Result<Self> {
        let (form, shown) = (first.form, calibrated_dtype(&places, first));
        let mut stack = Self { places: Vec::new(), form, shown, coarse: false, decoder_bytes: 0, strip_rows: 0 };
        let mut has_mixed_greys = false;
        for (index, place) in places.iter().enumerate() {
            if places[..index].last().is_some_and(|last| last.directory == place.directory && last.file == place.file) {
                continue;
            }
            let is_named = Some(&*place.file) == named;
            let checked = place.page().and_then(|page| {
                has_mixed_greys |= page.is_inverted() != first.is_inverted();
                check_form(page.form, form, index, is_named)?;
                stack.allow_for(&page, options)
            });
            checked.map_err(|error| if is_named { error } else { error.about(place.file.display()) })?;
        }
        if has_mixed_greys {
            log::warn!("some pages show zero as white and others as black, and all are read as they are stored");
        }
        Ok(Self { places, ..stack })
    }

    /// Notes what decoding a page costs.
    fn allow_for(&mut self, page: &Page, options: &ReadOptions) -> Result<()> {
        let state_bytes = match page.codec {
            Codec::None => return Ok(()),
            Codec::Zstd => page.decoded_bytes(0).min(ZSTD_WINDOW_BYTES),
            Codec::Picture(picture) => pictures::decoder_bytes(picture, page),
            _ => 0,
        };
        ensure!(
            page.codec == Codec::Zstd || state_bytes <= options.buffer_bytes.max(CODEC_BYTES),
            BudgetTooSmall,
            [host_memory],
            "a strip or tile takes {} to decode, which must fit the reader's share of memory; allow more memory",
            Size::from(state_bytes)
        );
        self.coarse |= page.has_large_compressed_chunks();
        self.strip_rows = self.strip_rows.max(page.chunk_height);
        let tables = 16 * page.offsets.len() as u64;
        self.decoder_bytes = self.decoder_bytes.max(CODEC_BYTES + state_bytes + tables + 9 * page.row_bytes() as u64);
        Ok(())
    }

    fn is_calibrated(&self) -> bool {
        self.places.iter().any(|place| place.calibration.is_some())
    }

    /// Axes of length 1 aside, the header's last must be those of a page, and the others number the pages.
    pub fn into_input(self, mut header: Header, first: &Page, format: Format, options: &ReadOptions) -> Result<Input> {
        ensure!(
            header.bytes()? == self.form.bytes().saturating_mul(self.places.len() as u64),
            InvalidData,
            "its header is damaged: its axes do not suit its {} pages",
            self.places.len()
        );
        let signed = Some(Scale { slope: 1.0, intercept: -SIGNED_OFFSET });
        let is_signed = |place: &Place| place.calibration.as_ref().is_some_and(|by| by.scale() == signed);
        if self.places.iter().all(is_signed) {
            // This is only ImageJ's way to store int16.
            header.dtype = self.shown;
        } else {
            header.scale_to(self.shown);
        }
        let access = match (self.coarse, self.decoder_bytes) {
            (true, _) => Access::Slices,
            (false, 0) => Access::Any,
            (false, _) => Access::Strips(self.strip_rows),
        };
        let source: Box<dyn Source> = match first.contiguous_start().filter(|_| self.is_one_array()) {
            Some(start) => {
                let (path, swapped) = (&self.places[0].file, first.directory.file.swapped());
                Box::new(RawVolume::new(File::open(path)?, path.display(), &header.shape, header.dtype, start, swapped))
            }
            None => {
                let threads = if self.decoder_bytes > 0 { options.threads_of(self.decoder_bytes) } else { 1 };
                Box::new(StackSource { stack: self, threads, shape: header.shape.clone(), current: None })
            }
        };
        Ok(Input { header, format, access, source, companions: Vec::new() })
    }

    /// Whether the pages follow each other behind one directory, and need no calibration.
    fn is_one_array(&self) -> bool {
        let follows = |pair: &[Place]| {
            (&pair[0].file, pair[0].directory, pair[0].shift + self.form.bytes())
                == (&pair[1].file, pair[1].directory, pair[1].shift)
        };
        self.places.len() > 1 && self.places.windows(2).all(follows) && !self.is_calibrated()
    }

    /// `current` is the reader that was last used, which is kept if it is this page's.
    fn read_page(
        &self,
        current: &mut Option<(usize, PageReader)>,
        number: usize,
        within: &[Range<usize>; 4],
        out: &mut [u8],
    ) -> Result<()> {
        let (place, stored) = (&self.places[number], self.form.dtype);
        let mut read = || {
            let mut reader = match current.take() {
                Some((current, reader)) if current == number => reader,
                _ => {
                    let page = place.page()?;
                    ensure!(page.form == self.form, InvalidData, "it changed while it was being read");
                    PageReader::new(page)
                }
            };
            reader.read(within, &mut out[..region_len(within) * stored.bytes()])?;
            if place.calibration.is_some() || self.shown != stored {
                calibration::apply(place.calibration.as_deref(), out, stored, self.shown);
            }
            *current = Some((number, reader));
            Ok(())
        };
        read().map_err(|error| error.about(place.file.display()))
    }
}

fn check_form(found: Form, form: Form, before: usize, is_page: bool) -> Result<()> {
    if found == form {
        return Ok(());
    }
    let (name, plural) = if is_page { (format!("page {}", before + 1), "pages") } else { ("it".into(), "slices") };
    let others =
        if before == 1 { "the one before it is".into() } else { format!("the {before} {plural} before it are") };
    Err(err!(InvalidData, "{name} is {found}, but {others} {form}; a volume needs {plural} of one size and type"))
}

/// A type that holds the values of every page.
fn calibrated_dtype(places: &[Place], first: &Page) -> DType {
    let scales = places.iter().map(|place| place.calibration.as_ref().map_or(Some(Scale::NONE), |by| by.scale()));
    if scales.clone().any(|scale| scale.is_none()) {
        return DType::F32;
    }
    Scale::dtype(scales.flatten(), first.form.dtype, first.bits as u32)
}

struct StackSource {
    stack: Stack,
    threads: usize,
    shape: Vec<usize>,
    current: Option<(usize, PageReader)>,
}

impl Source for StackSource {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.stack.shown
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.shape, self.stack.shown, region, out)?;
        // Axes of length 1 may stand anywhere, in the header or on the page.
        let (mut outer_shape, mut outer): (Vec<usize>, Vec<_>) =
            self.shape.iter().copied().zip(region.iter().cloned()).filter(|axis| axis.0 > 1).unzip();
        let Form { planes, height, width, samples, .. } = self.stack.form;
        let mut within = [samples, width, height, planes].map(|side| outer.pop_if(|_| side > 1).unwrap_or(0..1));
        within.reverse();
        outer_shape.truncate(outer.len());
        let mut numbers = Vec::new();
        for_each_stretch(&outer_shape, &outer, |stretch| {
            numbers.extend(stretch.starts().flat_map(|first| first as usize..first as usize + stretch.run));
            Ok(())
        })?;
        let page_bytes = (region_len(&within) * self.stack.shown.bytes()).max(1);
        let (out, stack) = (out.as_bytes_mut(), &self.stack);
        if self.threads > 1 && numbers.len() > 1 {
            let read = |index: usize, out: &mut [u8]| stack.read_page(&mut None, numbers[index], &within, out);
            return fill_each(out, page_bytes, self.threads, read);
        }
        for (number, out) in numbers.into_iter().zip(out.chunks_exact_mut(page_bytes)) {
            stack.read_page(&mut self.current, number, &within, out)?;
        }
        Ok(())
    }
}
