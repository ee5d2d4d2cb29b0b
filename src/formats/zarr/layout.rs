//! Where the chunks of a store that we write lie, and what shape they have.

use serde::{Deserialize, Serialize};
use zarrs::array::{
    ChunkKeyEncoding,
    chunk_key_encoding::{DefaultChunkKeyEncoding, V2ChunkKeyEncoding},
};

use crate::{
    error::{Result, err},
    formats::{Header, location::Location},
    volume::Axes,
};

/// The folder in which the parts of a job array keep their records.
pub(crate) const PARTS: &str = "stillvox-parts";
const CHUNK_BYTES: usize = 1 << 20;
/// Of the compressor. Noisy samples gain next to nothing from a higher one.
pub(super) const COMPRESSION_LEVEL: u8 = 1;

/// The stores that we write. The records of parts hold these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StoreKind {
    /// One array of Zarr 3, with zstd.
    #[serde(rename = "zarr")]
    Array,
    /// A pyramid of Zarr 2 arrays, with zlib, which every reader of that version has.
    #[serde(rename = "ome-zarr-0.4")]
    Ome04,
    /// A pyramid of Zarr 3 arrays, with zstd.
    #[serde(rename = "ome-zarr-0.5")]
    Ome05,
}

impl StoreKind {
    pub fn of_ome_version(version: &str) -> Result<Self> {
        match version.trim() {
            "0.4" => Ok(Self::Ome04),
            "0.5" => Ok(Self::Ome05),
            _ => Err(err!(
                InvalidArgument,
                setting = ome_zarr_version,
                "`{version}` is no version of OME-Zarr that stillvox writes; give 0.4 or 0.5"
            )),
        }
    }

    pub fn ome_version(self) -> &'static str {
        if self == Self::Ome04 { "0.4" } else { "0.5" }
    }

    pub(super) fn keys(self) -> ChunkKeyEncoding {
        match self {
            Self::Ome04 => V2ChunkKeyEncoding::new_slash().into(),
            _ => DefaultChunkKeyEncoding::new_slash().into(),
        }
    }

    /// The folder of a level's array. The finest is level 0.
    pub(super) fn array(self, store: &Location, level: usize) -> Location {
        if self == Self::Array { store.clone() } else { store.join(&level.to_string()) }
    }
}

/// The shape of an output's chunks: near cubes of up to 1 MiB. It depends on the header alone.
pub(crate) fn chunk_shape(header: &Header) -> Result<Vec<usize>> {
    let shape = &header.shape;
    let spatial: Vec<bool> = Axes::resolve(header.axes.as_ref(), shape)?.spatial().collect();
    // Leading time points and channels are read one at a time, and trailing ones together.
    let first = spatial.iter().rposition(|&spatial| spatial).unwrap_or(0);
    let mut chunk = vec![1; shape.len()];
    while 2 * chunk.iter().product::<usize>() * header.dtype.bytes() <= CHUNK_BYTES {
        let growing =
            (0..shape.len()).rev().filter(|&axis| (spatial[axis] || axis > first) && chunk[axis] < shape[axis]);
        let Some(axis) = growing.min_by_key(|&axis| chunk[axis]) else { break };
        chunk[axis] = shape[axis].min(2 * chunk[axis]);
    }
    Ok(chunk)
}
