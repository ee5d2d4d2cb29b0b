//! Encodes the few structures that an output needs, in the format of HDF5 1.8.
//!
//! The crates that write HDF5 either hold the samples in memory or cannot carry on in a file that
//! was never closed. Here the whole structure is known first, and the samples follow it.

use hdf5_reader::{checksum::jenkins_lookup3, superblock::HDF5_MAGIC};
use serde_json::{Map, Value};

use crate::DType;

const SUPERBLOCK_BYTES: usize = 48;
const MIN_HEAP_BYTES: usize = 4096;
const UNDEFINED: [u8; 8] = [0xff; 8];
/// A string of any length, in UTF-8, whose characters are bytes.
const STRING: [u8; 20] = [0x19, 1, 1, 0, 16, 0, 0, 0, 0x10, 0, 0, 0, 1, 0, 0, 0, 0, 0, 8, 0];

pub(super) mod message {
    pub const DATASPACE: u8 = 1;
    pub const LINK_INFO: u8 = 2;
    pub const DATATYPE: u8 = 3;
    pub const FILL_VALUE: u8 = 5;
    pub const LINK: u8 = 6;
    pub const LAYOUT: u8 = 8;
    pub const GROUP_INFO: u8 = 10;
    pub const ATTRIBUTE: u8 = 12;
    pub const ATTRIBUTE_INFO: u8 = 21;

    /// The second byte of the layout of a virtual dataset.
    pub const VIRTUAL_CLASS: u8 = 3;
}

type Messages = Vec<(u8, Vec<u8>)>;

/// The superblock, one heap of strings, and then objects, each after those that it links to.
pub(super) struct Structure {
    heap_bytes: usize,
    heap: Vec<u8>,
    strings: u16,
    objects: Vec<u8>,
}

impl Structure {
    /// `text_bytes` bounds the strings that may be long, counted each time that they are used.
    pub fn new(text_bytes: usize) -> Self {
        let heap_bytes = MIN_HEAP_BYTES + text_bytes.next_multiple_of(8);
        let heap = [&b"GCOL\x01\0\0\0"[..], &(heap_bytes as u64).to_le_bytes()].concat();
        Self { heap_bytes, heap, strings: 0, objects: Vec::new() }
    }

    /// A contiguous dataset whose samples lie at `offset`. Returns its address.
    pub fn dataset(&mut self, shape: &[usize], dtype: DType, offset: u64, attributes: &Map<String, Value>) -> u64 {
        let bytes = shape.iter().map(|&side| side as u64).product::<u64>() * dtype.bytes() as u64;
        let messages = vec![
            (message::DATASPACE, dataspace(shape)),
            (message::DATATYPE, datatype(dtype)),
            // Allocated early, and filled only if there were a fill value.
            (message::FILL_VALUE, vec![3, 0b1001]),
            (message::LAYOUT, [&[3, 1][..], &offset.to_le_bytes(), &bytes.to_le_bytes()].concat()),
        ];
        self.object(messages, attributes)
    }

    pub fn group(&mut self, members: &[(&str, u64)], attributes: &Map<String, Value>) -> u64 {
        let mut messages = vec![
            (message::LINK_INFO, [&[0, 0][..], &UNDEFINED, &UNDEFINED].concat()),
            (message::GROUP_INFO, vec![0, 0]),
        ];
        for (name, address) in members {
            messages
                .push((message::LINK, [&[1, 0, name.len() as u8], name.as_bytes(), &address.to_le_bytes()].concat()));
        }
        self.object(messages, attributes)
    }

    /// The start of a file that has `file_bytes` in all.
    pub fn finish(mut self, root: u64, file_bytes: u64) -> Vec<u8> {
        let [base, end, root] = [0, file_bytes, root].map(u64::to_le_bytes);
        let superblock = with_checksum([&HDF5_MAGIC[..], &[2, 8, 8, 0], &base, &UNDEFINED, &end, &root].concat());
        // Object 0 is the free space.
        let free_bytes = (self.heap_bytes - self.heap.len()) as u64;
        self.heap.extend([0, free_bytes].map(u64::to_le_bytes).as_flattened());
        self.heap.resize(self.heap_bytes, 0);
        [superblock, self.heap, self.objects].concat()
    }

    fn object(&mut self, mut messages: Messages, attributes: &Map<String, Value>) -> u64 {
        // Without this, HDF5 counts no attributes.
        messages.push((message::ATTRIBUTE_INFO, [&[0, 0][..], &UNDEFINED, &UNDEFINED].concat()));
        messages.extend(attributes.iter().map(|(name, value)| (message::ATTRIBUTE, self.attribute(name, value))));
        let framed =
            |(kind, body): &(u8, Vec<u8>)| [&[*kind][..], &(body.len() as u16).to_le_bytes(), &[0], body].concat();
        let body: Vec<u8> = messages.iter().flat_map(framed).collect();
        let address = SUPERBLOCK_BYTES + self.heap_bytes + self.objects.len();
        self.objects.extend(with_checksum([&b"OHDR\x02\x02"[..], &(body.len() as u32).to_le_bytes(), &body].concat()));
        address as u64
    }

    /// Of strings, integers or real numbers, alone or in nested lists.
    fn attribute(&mut self, name: &str, value: &Value) -> Vec<u8> {
        let (mut shape, mut first) = (Vec::new(), value);
        while let Some(items) = first.as_array() {
            shape.push(items.len());
            first = &first[0];
        }
        let items = leaves(value);
        let integers: Option<Vec<i64>> = items.iter().map(|item| item.as_i64()).collect();
        let (datatype, data): (_, Vec<u8>) = match integers {
            _ if first.is_string() => {
                (STRING.into(), items.iter().flat_map(|text| self.string(text.as_str().unwrap_or_default())).collect())
            }
            Some(integers) => (datatype(DType::I64), integers.into_iter().flat_map(i64::to_ne_bytes).collect()),
            None => {
                let numbers = items.iter().map(|item| item.as_f64().unwrap_or(f64::NAN));
                (datatype(DType::F64), numbers.flat_map(f64::to_ne_bytes).collect())
            }
        };
        let dataspace = dataspace(&shape);
        let sizes = [name.len() + 1, datatype.len(), dataspace.len()].map(|size| (size as u16).to_le_bytes());
        [&[3, 0], sizes.as_flattened(), &[0], name.as_bytes(), &[0], &datatype, &dataspace, &data].concat()
    }

    /// Puts a string in the heap, and returns what refers to it.
    fn string(&mut self, text: &str) -> Vec<u8> {
        self.strings += 1;
        self.heap.extend([self.strings.into(), text.len() as u64].map(u64::to_le_bytes).as_flattened());
        self.heap.extend(text.as_bytes());
        self.heap.resize(self.heap.len().next_multiple_of(8), 0);
        let [len, index] = [text.len() as u32, self.strings.into()].map(u32::to_le_bytes);
        [&len[..], &(SUPERBLOCK_BYTES as u64).to_le_bytes(), &index].concat()
    }
}

/// The items of nested lists, in order.
fn leaves(value: &Value) -> Vec<&Value> {
    value.as_array().map_or(vec![value], |items| items.iter().flat_map(leaves).collect())
}

/// What the strings of these attributes take in the heap.
pub(super) fn text_bytes(attributes: &Map<String, Value>) -> usize {
    let texts = attributes.values().flat_map(leaves).filter_map(Value::as_str);
    texts.map(|text| 16 + text.len().next_multiple_of(8)).sum()
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(jenkins_lookup3(&bytes).to_le_bytes());
    bytes
}

fn dataspace(shape: &[usize]) -> Vec<u8> {
    let sides = shape.iter().flat_map(|&side| (side as u64).to_le_bytes());
    [2, shape.len() as u8, 0, u8::from(!shape.is_empty())].into_iter().chain(sides).collect()
}

/// In the machine's byte order.
fn datatype(dtype: DType) -> Vec<u8> {
    let (order, bytes) = (u8::from(cfg!(target_endian = "big")), dtype.bytes() as u8);
    let exponent = match dtype {
        DType::F16 => 5,
        DType::F32 => 8,
        DType::F64 => 11,
        _ => return vec![0x10, order | u8::from(dtype.family() == 'i') << 3, 0, 0, bytes, 0, 0, 0, 0, 0, 8 * bytes, 0],
    };
    let (sign, bias) = (8 * bytes - 1, (1u32 << (exponent - 1)) - 1);
    let fields = [sign - exponent, exponent, 0, sign - exponent];
    // 0x20: the mantissa's leading 1 is implied.
    [[0x11, order | 0x20, sign, 0], [bytes, 0, 0, 0], [0, 0, 8 * bytes, 0], fields, bias.to_le_bytes()].concat()
}
