//! Pages, of one file or of many, as one volume.

use std::{
    collections::HashSet,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    decode::PageReader,
    directory::{TiffFile, tag},
    metadata,
    page::{Codec, Form, Page},
};
use crate::{
    DType, Samples, Source,
    error::{Result, ensure, err},
    formats::{Access, Format, Header, Input, ReadOptions, pieces::CODEC_BYTES, threads::fill_each},
    volume::{check_access, for_each_stretch, region_len},
};

/// Only the place of each page is kept, and its directory is read again when it is wanted.
#[derive(Default)]
pub(crate) struct Stack {
    files: Vec<PathBuf>,
    /// For each page, its file and the offset of its directory.
    places: Vec<(usize, u64)>,
    form: Option<Form>,
    coarse: bool,
    /// What decoding a compressed page takes, or zero if none is.
    decoder_bytes: u64,
    /// The most rows in a compressed strip or tile.
    strip_rows: usize,
}

impl Stack {
    pub fn pages(&self) -> usize {
        self.places.len()
    }

    /// Checks and adds every page of a file, and returns the first. In errors a page is called
    /// `name(its number)`, and those before it `plural`.
    pub(super) fn add(&mut self, path: &Path, name: impl Fn(usize) -> String, plural: &str) -> Result<Page> {
        let file = TiffFile::open(path)?;
        let (mut at, mut seen, mut first) = (file.first_directory, HashSet::new(), None);
        while at != 0 {
            ensure!(seen.insert(at), InvalidData, "its header is damaged: its pages form a loop");
            let directory = file.directory(at)?;
            let place = (self.files.len(), std::mem::replace(&mut at, directory.next));
            // Thumbnails and the smaller levels of a pyramid are flagged.
            if directory.number(tag::SUBFILE_TYPE)?.is_some_and(|flags| flags & 1 == 1) && (first.is_some() || at != 0)
            {
                continue;
            }
            let page = Page::new(directory)?;
            let (form, before) = (*self.form.get_or_insert(page.form), self.pages());
            let others = if before == 1 {
                "the one before it is".into()
            } else {
                format!("the {before} {plural} before it are")
            };
            ensure!(
                page.form == form,
                InvalidData,
                "{} is {}, but {others} {form}; a volume needs {plural} of one size and type",
                name(before),
                page.form
            );
            self.coarse |= page.has_large_compressed_chunks();
            if page.codec != Codec::None {
                self.strip_rows = self.strip_rows.max(page.chunk_height);
                let tables = 16 * page.offsets.len() as u64;
                self.decoder_bytes = self.decoder_bytes.max(CODEC_BYTES + tables + 9 * page.row_bytes() as u64);
            }
            self.places.push(place);
            first.get_or_insert(page);
        }
        self.files.push(path.into());
        first.ok_or_else(|| err!(InvalidData, "it holds no image"))
    }

    /// One page from each file, in the order given.
    pub fn of_slices(files: &[PathBuf], options: &ReadOptions) -> Result<Input> {
        let (mut stack, mut header) = (Self::default(), None);
        for (index, path) in files.iter().enumerate() {
            let page = stack.add(path, |_| "it".into(), "slices").map_err(|error| error.about(path.display()))?;
            let pages = stack.pages() - index;
            ensure!(
                pages == 1,
                InvalidData,
                "{} has {pages} pages, so it is no slice; name that file itself, or move it out of the folder",
                path.display()
            );
            header.get_or_insert_with(|| metadata::of_slices(&page, files.len()));
        }
        stack.into_input(header.ok_or_else(|| err!(InvalidData, "there are no slices"))?, Format::Slices, options)
    }

    /// Axes of length 1 aside, the header's last must be those of a page, and the others number the pages.
    pub(super) fn into_input(self, header: Header, format: Format, options: &ReadOptions) -> Result<Input> {
        header.bytes()?;
        let form = self.form.ok_or_else(|| err!(InvalidData, "it holds no image"))?;
        let access = match (self.coarse, self.decoder_bytes) {
            (true, _) => Access::Slices,
            (false, 0) => Access::Any,
            (false, _) => Access::Strips(self.strip_rows),
        };
        let threads = if self.decoder_bytes > 0 { options.threads_of(self.decoder_bytes) } else { 1 };
        let source = Box::new(StackSource { stack: self, threads, form, shape: header.shape.clone(), current: None });
        Ok(Input { header, format, access, source, companions: Vec::new() })
    }
}

struct StackSource {
    stack: Stack,
    threads: usize,
    form: Form,
    shape: Vec<usize>,
    current: Option<(usize, PageReader)>,
}

impl Stack {
    /// `current` is the reader that was last used, which is kept if it is this page's.
    fn read_page(
        &self,
        current: &mut Option<(usize, PageReader)>,
        number: usize,
        within: &[Range<usize>; 4],
        out: &mut [u8],
    ) -> Result<()> {
        let (file, at) = self.places[number];
        let mut read = || {
            let mut reader = match current.take() {
                Some((current, reader)) if current == number => reader,
                _ => {
                    let page = Page::new(TiffFile::open(&self.files[file])?.directory(at)?)?;
                    ensure!(Some(page.form) == self.form, InvalidData, "it changed while it was being read");
                    PageReader::new(page)
                }
            };
            reader.read(within, out).map(|()| *current = Some((number, reader)))
        };
        read().map_err(|error| error.about(self.files[file].display()))
    }
}

impl Source for StackSource {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.form.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.shape, self.form.dtype, region, out)?;
        // Axes of length 1 may stand anywhere, in the header or on the page.
        let (mut outer_shape, mut outer): (Vec<usize>, Vec<_>) =
            self.shape.iter().copied().zip(region.iter().cloned()).filter(|axis| axis.0 > 1).unzip();
        let Form { planes, height, width, samples, .. } = self.form;
        let mut within = [samples, width, height, planes].map(|side| outer.pop_if(|_| side > 1).unwrap_or(0..1));
        within.reverse();
        outer_shape.truncate(outer.len());
        let mut numbers = Vec::new();
        for_each_stretch(&outer_shape, &outer, |stretch| {
            numbers.extend(stretch.starts().flat_map(|first| first as usize..first as usize + stretch.run));
            Ok(())
        })?;
        let page_bytes = (region_len(&within) * self.form.dtype.bytes()).max(1);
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
