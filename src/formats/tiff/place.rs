//! Where each page lies. Only that is kept, and a page's directory is read again when it is wanted.

use std::{collections::HashSet, path::Path, sync::Arc};

use super::{
    calibration::Calibration,
    directory::{Directory, TiffFile, tag},
    page::Page,
};
use crate::error::{Result, ensure};

#[derive(Clone)]
pub(super) struct Place {
    pub file: Arc<Path>,
    pub directory: u64,
    /// How much further on the samples lie than the directory says.
    pub shift: u64,
    /// Whether it is flagged as a thumbnail, or as a smaller level of a pyramid.
    pub is_reduced: bool,
    pub calibration: Option<Arc<Calibration>>,
    is_lsm: bool,
}

impl Place {
    /// Every directory of a file, in order. There is at least one.
    pub fn all_in(path: &Path) -> Result<Vec<Self>> {
        let (tiff, file) = (TiffFile::open(path)?, Arc::<Path>::from(path));
        let (mut at, mut seen, mut places) = (tiff.first_directory, HashSet::new(), Vec::<Self>::new());
        while at != 0 {
            ensure!(seen.insert(at), InvalidData, "its header is damaged: its pages form a loop");
            let directory = tiff.directory(at)?;
            places.push(Self {
                file: file.clone(),
                directory: at,
                shift: 0,
                is_reduced: directory.number(tag::SUBFILE_TYPE)?.is_some_and(|flags| flags & 1 == 1),
                calibration: None,
                is_lsm: places.first().map_or_else(|| directory.has(tag::LSM_INFO), |first| first.is_lsm),
            });
            at = directory.next;
        }
        ensure!(!places.is_empty(), InvalidData, "it holds no image");
        Ok(places)
    }

    pub fn directory(&self) -> Result<Directory> {
        let mut file = TiffFile::open(&self.file)?;
        file.is_lsm = self.is_lsm;
        file.directory(self.directory)
    }

    pub fn page(&self) -> Result<Page> {
        Page::new(self.directory()?, self.shift)
    }

    pub fn calibrated_like(&self, other: Option<&Self>) -> Self {
        Self { calibration: other.and_then(|other| other.calibration.clone()), ..self.clone() }
    }

    /// This page and those whose samples follow it at every `step` bytes, with no directories of their own. The caller
    /// has checked that the file is long enough.
    pub fn repeated(&self, count: usize, step: u64) -> Vec<Self> {
        (0..count as u64).map(|index| Self { shift: index * step, ..self.clone() }).collect()
    }
}

/// The pages at full size, or the last one if all are flagged as reduced.
pub(super) fn full_size(all: &[Place]) -> Vec<Place> {
    let places: Vec<Place> = all.iter().filter(|place| !place.is_reduced).cloned().collect();
    if places.is_empty() { all.last().cloned().into_iter().collect() } else { places }
}
