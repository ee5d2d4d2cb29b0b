//! An array's metadata, in either version.

use serde_json::{Value, json};
use zarrs::array::ChunkKeyEncoding;

use super::store::Sharding;
use crate::{
    DType, Error,
    error::{Result, ensure, err},
    formats::{
        Header,
        chunked::{Chunking, Codec},
        convert::BIG_ENDIAN,
    },
    volume::{Number, checked_len, inverse, permute, with_element},
};

const MAX_RANK: usize = 32;

pub(super) struct Array {
    pub header: Header,
    /// Of the innermost chunks.
    pub chunking: Chunking,
    pub keys: ChunkKeyEncoding,
    /// Outermost first.
    pub shards: Vec<Sharding>,
}

fn damaged(key: &str) -> Error {
    err!(InvalidData, "its metadata is damaged: it has no valid `{key}`")
}

fn unsupported(what: &str, name: &Value) -> Error {
    err!(InvalidData, "its {what} {name} is not supported; save it as plain numbers, with zstd, gzip or blosc")
}

fn sides(parent: &Value, key: &str) -> Result<Vec<usize>> {
    let sides = serde_json::from_value::<Vec<usize>>(parent[key].clone()).ok();
    sides.filter(|sides| sides.len() <= MAX_RANK && checked_len(sides).is_some()).ok_or_else(|| damaged(key))
}

/// Version 3 gives an extension as its name, or as an object with a name and a configuration.
fn name(extension: &Value) -> &str {
    extension.as_str().or(extension["name"].as_str()).unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn parse(metadata: &Value) -> Result<Array> {
    let shape = sides(metadata, "shape")?;
    ensure!(!shape.is_empty(), InvalidData, "it holds one number, not an array");
    match metadata["zarr_format"].as_u64() {
        Some(2) => version_2(metadata, shape),
        Some(3) => version_3(metadata, shape),
        _ => Err(damaged("zarr_format")),
    }
}

fn version_2(metadata: &Value, shape: Vec<usize>) -> Result<Array> {
    let code = metadata["dtype"].as_str().unwrap_or_default();
    let mut letters = code.trim_start_matches(['<', '>', '|', '=']).chars();
    let family = letters.next().map(|family| if family == 'b' { 'u' } else { family });
    let dtype = family.and_then(|family| DType::from_parts(family, letters.as_str().parse().ok()?));
    let dtype = dtype.ok_or_else(|| unsupported("type", &metadata["dtype"]))?;
    let mut chunking = Chunking::plain(sides(metadata, "chunks")?, fill(&metadata["fill_value"], dtype)?);
    chunking.swapped = code.starts_with('>') != BIG_ENDIAN;
    match metadata["order"].as_str() {
        Some("C") => {}
        Some("F") => chunking.order.reverse(),
        _ => return Err(damaged("order")),
    }
    for step in list(&metadata["filters"]).iter().chain([&metadata["compressor"]]).filter(|step| !step.is_null()) {
        chunking.codecs.extend(codec(step["id"].as_str().unwrap_or_default(), step)?);
    }
    let keys = keys("v2", &metadata["dimension_separator"])?;
    Ok(Array { header: Header::bare(shape, dtype), chunking, keys, shards: Vec::new() })
}

fn version_3(metadata: &Value, shape: Vec<usize>) -> Result<Array> {
    let dtype = match name(&metadata["data_type"]) {
        "bool" => DType::U8,
        other => other.parse().map_err(|_| unsupported("type", &metadata["data_type"]))?,
    };
    let (grid, encoding) = (&metadata["chunk_grid"], &metadata["chunk_key_encoding"]);
    if name(grid) != "regular" {
        return Err(unsupported("chunk grid", &name(grid).into()));
    }
    if let Some(transformer) = list(&metadata["storage_transformers"]).first() {
        return Err(unsupported("storage transformer", &name(transformer).into()));
    }
    let keys = keys(name(encoding), &encoding["configuration"]["separator"])?;
    let chunk = sides(&grid["configuration"], "chunk_shape")?;
    let (mut chunking, mut shards) = (Chunking::plain(chunk, fill(&metadata["fill_value"], dtype)?), Vec::new());
    let mut steps = metadata["codecs"].as_array().ok_or_else(|| damaged("codecs"))?.iter();
    while let Some(step) = steps.next() {
        let settings = &step["configuration"];
        match name(step) {
            "bytes" | "endian" => chunking.swapped = (settings["endian"] == "big") != BIG_ENDIAN,
            "transpose" => {
                let axes = 0..chunking.order.len();
                let order: Vec<usize> = match settings["order"].as_str() {
                    Some("C") => axes.clone().collect(),
                    Some("F") => axes.clone().rev().collect(),
                    _ => serde_json::from_value(settings["order"].clone()).unwrap_or_default(),
                };
                if !permute(&order, &inverse(&order)).into_iter().eq(axes) {
                    return Err(damaged("order"));
                }
                chunking.order = permute(&chunking.order, &order);
            }
            "sharding_indexed" => {
                ensure!(
                    steps.len() == 0 && chunking.codecs.is_empty(),
                    InvalidData,
                    "its shards are encoded whole, so they cannot be read by region; compress the chunks within them"
                );
                shards.push(shard(settings, &mut chunking)?);
                steps = settings["codecs"].as_array().ok_or_else(|| damaged("codecs"))?.iter();
            }
            other => chunking.codecs.extend(codec(other.trim_start_matches("numcodecs."), settings)?),
        }
    }
    Ok(Array { header: Header::bare(shape, dtype), chunking, keys, shards })
}

/// Makes `chunking` that of the chunks within the shard.
fn shard(settings: &Value, chunking: &mut Chunking) -> Result<Sharding> {
    let inner = sides(settings, "chunk_shape")?;
    let outer = permute(&chunking.chunk, &chunking.order);
    let divides = |(&inner, &outer): (&usize, &usize)| outer > 0 && outer.is_multiple_of(inner);
    if inner.len() != outer.len() || !inner.iter().zip(&outer).all(divides) {
        return Err(damaged("chunk_shape"));
    }
    let (big_endian, checked) = match list(&settings["index_codecs"]) {
        [bytes, rest @ ..] if name(bytes) == "bytes" && rest.len() < 2 && rest.iter().all(|c| name(c) == "crc32c") => {
            (bytes["configuration"]["endian"] == "big", !rest.is_empty())
        }
        _ => return Err(damaged("index_codecs")),
    };
    let (order, index_first) = (chunking.order.clone(), settings["index_location"] == "start");
    let chunk = permute(&inner, &inverse(&order));
    let shape = std::mem::replace(&mut chunking.chunk, chunk.clone());
    Ok(Sharding { shape, chunk, order, index_first, big_endian, checked })
}

/// `None` for one that changes only what is written.
fn codec(name: &str, settings: &Value) -> Result<Option<Codec>> {
    let integer_bytes = |code: &Value| {
        let code = code.as_str()?.trim_start_matches(['<', '|']).strip_prefix(['i', 'u'])?;
        code.parse().ok().filter(|bytes| [1, 2, 4, 8].contains(bytes))
    };
    let plain_delta = integer_bytes(&settings["dtype"])
        .filter(|_| settings["astype"].is_null() || settings["astype"] == settings["dtype"]);
    Ok(Some(match (name, plain_delta) {
        ("blosc", _) => Codec::Blosc,
        ("zstd", _) => Codec::Zstd,
        ("gzip", _) => Codec::Gzip,
        ("zlib", _) => Codec::Zlib,
        ("bz2", _) => Codec::Bzip2,
        ("lz4", _) => Codec::Lz4,
        ("crc32c", _) if settings["location"] != "start" => Codec::Crc32c,
        ("fletcher32", _) => Codec::Fletcher32,
        ("shuffle", _) => Codec::Shuffle(settings["elementsize"].as_u64().unwrap_or(4).max(1) as usize),
        ("delta", Some(bytes)) => Codec::Delta(bytes),
        ("bitround", _) => return Ok(None),
        _ => return Err(unsupported("codec", &name.into())),
    }))
}

/// How a place in the grid becomes a file's name.
fn keys(name: &str, separator: &Value) -> Result<ChunkKeyEncoding> {
    let settings = if separator.is_string() { json!({"separator": separator}) } else { json!({}) };
    let metadata = serde_json::from_value(json!({"name": name, "configuration": settings})).ok();
    metadata
        .and_then(|metadata| ChunkKeyEncoding::from_metadata(&metadata).ok())
        .ok_or_else(|| damaged("chunk_key_encoding"))
}

fn fill(value: &Value, dtype: DType) -> Result<Vec<u8>> {
    let from_bits = |bits: u64| {
        let mut bytes = bits.to_le_bytes()[..dtype.bytes()].to_vec();
        if BIG_ENDIAN {
            bytes.reverse();
        }
        bytes
    };
    let from_real = |real: f64| match dtype {
        DType::F16 => half::f16::from_f64(real).to_ne_bytes().into(),
        DType::F32 => (real as f32).to_ne_bytes().into(),
        DType::F64 => real.to_ne_bytes().into(),
        _ => with_element!(dtype, T => bytemuck::bytes_of(&T::nearest(real)).into()),
    };
    let integer = value.as_u64().or(value.as_i64().map(i64::cast_unsigned)).filter(|_| dtype.family() != 'f');
    let bytes = match value {
        Value::Null => Some(from_bits(0)),
        Value::Bool(set) => Some(from_real(f64::from(*set))),
        Value::String(text) => match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(from_bits),
            None => text.parse().ok().map(from_real),
        },
        _ => integer.map(from_bits).or(value.as_f64().map(from_real)),
    };
    bytes.ok_or_else(|| damaged("fill_value"))
}
